package v1alpha1

// ReasonSchedulingPaused is the reason of a node that takes no new pods for a few seconds.
const ReasonSchedulingPaused Reason = "SchedulingPaused"

// PauseRequest asks the controller to keep the scheduler from binding pods to the node. The kubelet fails a pod
// for which it has no device, so an agent waits for a pause before it takes devices away, or exits.
type PauseRequest struct {
	// +kubebuilder:validation:MaxLength=32
	ID string `json:"id"`
	// Replacement is true if the request is from a new agent that waits to replace the running one.
	// +optional
	Replacement bool `json:"replacement,omitempty"`
}

// Paused reports whether the controller has granted the present request for a pause.
func (s *GPUNodeStatus) Paused() bool {
	return s.PauseRequest != nil && s.PauseRequest.ID == s.PauseGranted
}

// RegisteredResource is a resource for which the agent runs a device plugin.
type RegisteredResource struct {
	Name ResourceName `json:"name"`
	// Allocatable is how many healthy devices the kubelet has from that plugin. It is 0 while the two are not connected.
	// It includes a device that is out of service while a pod has it, since the scheduler counts that pod's request.
	// +kubebuilder:validation:Minimum=0
	Allocatable int32 `json:"allocatable"`
}

// OtherPlugin is a device plugin or DRA driver that is not gpuwright's, and has offered the node's GPUs.
type OtherPlugin struct {
	// Description names its socket and its program.
	// +kubebuilder:validation:MaxLength=512
	Description string `json:"description"`
	// Pod is the namespace/name of the pod that it ran in, if any.
	// +optional
	// +kubebuilder:validation:MaxLength=317
	Pod string `json:"pod,omitempty"`
	// Absent is true while it does not run. It may only be restarting.
	// +optional
	Absent bool `json:"absent,omitempty"`
}

// AllocationOutOfDate begins the agent's refusal of a container that can never start again. The kubelet puts it in the pod's status.
const AllocationOutOfDate = "this pod's GPU allocation is out of date"
