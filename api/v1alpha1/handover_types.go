package v1alpha1

// AnnotationHandover on a Node says whose it is to be, and holds the labels of NVIDIA's operator as they were.
const AnnotationHandover = "gpuwright.io/handover"

// Reasons that concern a node that is shared with NVIDIA's operator.
const (
	ReasonLeftToNVIDIA           Reason = "LeftToNVIDIA"
	ReasonWaitingForNVIDIADriver Reason = "WaitingForNVIDIADriver"
	ReasonRetiringNVIDIAPods     Reason = "RetiringNVIDIAPods"
	ReasonHandoverFailed         Reason = "HandoverFailed"
)

// HandoverStep is what an agent does for NVIDIA's operator. With none, it serves the node.
//
// +kubebuilder:validation:MaxLength=32
type HandoverStep string

const (
	// HandoverStandAside leaves the GPUs to NVIDIA's device plugin, also while that is not up.
	HandoverStandAside HandoverStep = "StandAside"
	// HandoverRetire lets go of the GPUs in a maintenance, so that NVIDIA's toolkit and driver pods can stop.
	HandoverRetire HandoverStep = "Retire"
	// HandoverRelease unloads gpuwright's driver in a maintenance, and then stands aside.
	HandoverRelease HandoverStep = "Release"
)

// NodeHandover is how a node is shared with NVIDIA's operator.
type NodeHandover struct {
	// +optional
	Step HandoverStep `json:"step,omitempty"`
	// Change is the ID of the step's maintenance. It outlasts Retire, which ends only when the GPUs work again.
	// +optional
	// +kubebuilder:validation:MaxLength=32
	Change string `json:"change,omitempty"`
	// DriverPod is true while NVIDIA's operator has a driver pod for the node. The agent then loads no driver.
	// +optional
	DriverPod bool `json:"driverPod,omitempty"`
	// PlatformPlugin is true where the platform brings a device plugin. An agent that has not served the node waits for that one.
	// +optional
	PlatformPlugin bool `json:"platformPlugin,omitempty"`
	// TakingOver is true during `gpuwright takeover`. The agent then does not wait for another plugin to come back.
	// +optional
	TakingOver bool `json:"takingOver,omitempty"`
}

// StandsAside reports whether the node's GPUs are left to another plugin.
func (r *Report) StandsAside() bool {
	return r.BlockedBy(ReasonRivalPlugin) || r.BlockedBy(ReasonLeftToNVIDIA)
}
