package budget

import "github.com/gpuwright/gpuwright/api/v1alpha1"

// Reach is which pods a maintenance disrupts.
type Reach int

// The reaches, from the least to the most.
const (
	NoPods Reach = iota
	NamedPods
	GPUPods
	AllPods
)

// changeKinds are the kinds beside the driver's and repairs, in the order in which a node makes them.
// Each picks from a GPUNode only what the controller would grant.
var changeKinds = []func(*v1alpha1.GPUNode) *v1alpha1.Maintenance{HandoverOf, MIGChangeOf, RuntimeChangeOf}

// ChangesOf returns a node's requests of those kinds.
func ChangesOf(gpuNode *v1alpha1.GPUNode) (changes []*v1alpha1.Maintenance) {
	for _, of := range changeKinds {
		if request := of(gpuNode); request != nil {
			changes = append(changes, request)
		}
	}
	return changes
}

// Granted returns the maintenance that a node holds the grant for, or nil.
func Granted(gpuNode *v1alpha1.GPUNode) *v1alpha1.Maintenance {
	for _, request := range append(append([]*v1alpha1.Maintenance{RepairOf(gpuNode)}, ChangesOf(gpuNode)...), gpuNode.Status.Maintenance) {
		if request != nil && gpuNode.Spec.Maintenance.Allows(request.ID) {
			return request
		}
	}
	return nil
}

// ReachOf goes by what the request is for. A node's own word can only narrow it.
func ReachOf(gpuNode *v1alpha1.GPUNode, request *v1alpha1.Maintenance) Reach {
	switch {
	case request == gpuNode.Status.Repair && request.Recovery == v1alpha1.RecoveryReboot:
		return AllPods
	case request == gpuNode.Status.Repair, request == gpuNode.Status.MIGChange:
		return NamedPods
	case request.SparesPods:
		return NoPods
	}
	return GPUPods
}

// RequestOf returns a GPUNode's maintenance if it is one that we have asked for. A node cannot have its pods evicted,
// or a rollout halted, with one of its own making. One at work counts in any case.
func RequestOf(gpuNode *v1alpha1.GPUNode) *v1alpha1.Maintenance {
	if request := gpuNode.Status.Maintenance; request != nil && (request.ID == gpuNode.Spec.Driver.Change || request.In(v1alpha1.MaintenanceWorking)) {
		return request
	}
	return nil
}

// RepairOf returns a GPUNode's repair if its policy allows that. One at work counts in any case.
func RepairOf(gpuNode *v1alpha1.GPUNode) *v1alpha1.Maintenance {
	if request := gpuNode.Status.Repair; request != nil && (gpuNode.Spec.Health.Allows(request.Recovery) || request.In(v1alpha1.MaintenanceWorking)) {
		return request
	}
	return nil
}

// MIGChangeOf returns a GPUNode's change of layouts, if that is about some cards only. A node can so lose no pods but its own GPU pods.
func MIGChangeOf(gpuNode *v1alpha1.GPUNode) *v1alpha1.Maintenance {
	if request := gpuNode.Status.MIGChange; request != nil && len(request.Indices) > 0 && request.ID != gpuNode.Spec.Driver.Change {
		return request
	}
	return nil
}

// RuntimeChangeOf returns a GPUNode's change to its runtime, if that is the one that its spec asks for. One at work counts in any case.
func RuntimeChangeOf(gpuNode *v1alpha1.GPUNode) *v1alpha1.Maintenance {
	if request := gpuNode.Status.RuntimeChange; request != nil && (request.ID == gpuNode.Spec.Runtime.ChangeID() || request.In(v1alpha1.MaintenanceWorking)) {
		return request
	}
	return nil
}

// HandoverOf returns a GPUNode's part in a move from or to NVIDIA's operator, if that is the one that its spec asks for. One at work counts in any case.
func HandoverOf(gpuNode *v1alpha1.GPUNode) *v1alpha1.Maintenance {
	if request := gpuNode.Status.Handover; request != nil && (request.ID == gpuNode.Spec.Handover.Change || request.In(v1alpha1.MaintenanceWorking)) {
		return request
	}
	return nil
}
