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
// Each picks from a row only what the controller would grant.
var changeKinds = []func(*v1alpha1.GPUNode) *v1alpha1.Maintenance{HandoverOf, MIGChangeOf, RuntimeChangeOf}

// ChangesOf returns a node's requests of those kinds.
func ChangesOf(row *v1alpha1.GPUNode) (changes []*v1alpha1.Maintenance) {
	for _, of := range changeKinds {
		if wish := of(row); wish != nil {
			changes = append(changes, wish)
		}
	}
	return changes
}

// Granted returns the maintenance that a node holds the grant for, or nil.
func Granted(row *v1alpha1.GPUNode) *v1alpha1.Maintenance {
	for _, wish := range append(append([]*v1alpha1.Maintenance{RepairOf(row)}, ChangesOf(row)...), row.Status.Maintenance) {
		if wish != nil && row.Spec.Maintenance.Allows(wish.ID) {
			return wish
		}
	}
	return nil
}

// ReachOf goes by what the wish is for. A node's own word can only narrow it.
func ReachOf(row *v1alpha1.GPUNode, wish *v1alpha1.Maintenance) Reach {
	switch {
	case wish == row.Status.Repair && wish.Recovery == v1alpha1.RecoveryReboot:
		return AllPods
	case wish == row.Status.Repair, wish == row.Status.MIGChange:
		return NamedPods
	case wish.SparesPods:
		return NoPods
	}
	return GPUPods
}

// RequestOf returns a row's maintenance if it is one that we have asked for. A node cannot have its pods evicted,
// or a rollout halted, with one of its own making. One at work counts in any case.
func RequestOf(row *v1alpha1.GPUNode) *v1alpha1.Maintenance {
	if wish := row.Status.Maintenance; wish != nil && (wish.ID == row.Spec.Driver.Change || wish.In(v1alpha1.MaintenanceWorking)) {
		return wish
	}
	return nil
}

// RepairOf returns a row's repair if its policy allows that. One at work counts in any case.
func RepairOf(row *v1alpha1.GPUNode) *v1alpha1.Maintenance {
	if wish := row.Status.Repair; wish != nil && (row.Spec.Health.Allows(wish.Recovery) || wish.In(v1alpha1.MaintenanceWorking)) {
		return wish
	}
	return nil
}

// MIGChangeOf returns a row's change of layouts, if that is about some cards only. A node can so lose no pods but its own GPU pods.
func MIGChangeOf(row *v1alpha1.GPUNode) *v1alpha1.Maintenance {
	if wish := row.Status.MIGChange; wish != nil && len(wish.Indices) > 0 && wish.ID != row.Spec.Driver.Change {
		return wish
	}
	return nil
}

// RuntimeChangeOf returns a row's change to its runtime, if that is the one that its spec asks for. One at work counts in any case.
func RuntimeChangeOf(row *v1alpha1.GPUNode) *v1alpha1.Maintenance {
	if wish := row.Status.RuntimeChange; wish != nil && (wish.ID == row.Spec.Runtime.ChangeID() || wish.In(v1alpha1.MaintenanceWorking)) {
		return wish
	}
	return nil
}

// HandoverOf returns a row's part in a move from or to NVIDIA's operator, if that is the one that its spec asks for. One at work counts in any case.
func HandoverOf(row *v1alpha1.GPUNode) *v1alpha1.Maintenance {
	if wish := row.Status.Handover; wish != nil && (wish.ID == row.Spec.Handover.Change || wish.In(v1alpha1.MaintenanceWorking)) {
		return wish
	}
	return nil
}
