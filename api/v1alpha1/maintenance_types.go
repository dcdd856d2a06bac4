package v1alpha1

import (
	"slices"

	"k8s.io/apimachinery/pkg/util/intstr"
)

// DrainMode says what becomes of a node's GPU pods before a maintenance. Other pods are evicted only for a reboot.
//
// +kubebuilder:validation:Enum=Evict;Wait
type DrainMode string

const (
	// DrainEvict evicts them, as far as their disruption budgets allow.
	DrainEvict DrainMode = "Evict"
	// DrainWait waits for them to end.
	DrainWait DrainMode = "Wait"
)

// MaintenancePolicy rations whatever takes a node's GPUs out of service.
type MaintenancePolicy struct {
	// MaxUnavailable is how many of this policy's GPU nodes may be in maintenance at once, as a number or
	// a percentage. It is 1 if left out, and 0 starts no maintenance.
	// +optional
	// +kubebuilder:validation:XIntOrString
	// +kubebuilder:validation:XValidation:rule=`type(self) == int ? self >= 0 : self.matches('^(100|[1-9]?[0-9])%$')`,message="must be a number of nodes, or a percentage such as 10%"
	MaxUnavailable *intstr.IntOrString `json:"maxUnavailable,omitempty"`

	// Drain is Evict if left out.
	// +optional
	Drain DrainMode `json:"drain,omitempty"`
}

// MaintenancePhase is how far a maintenance has come.
//
// +kubebuilder:validation:MaxLength=32
type MaintenancePhase string

// The phases, in order. GPUs are withheld only in Draining and Working.
const (
	MaintenancePreparing MaintenancePhase = "Preparing"
	MaintenanceRequested MaintenancePhase = "Requested"
	MaintenanceDraining  MaintenancePhase = "Draining"
	MaintenanceWorking   MaintenancePhase = "Working"
	MaintenanceDone      MaintenancePhase = "Done"
	MaintenanceFailed    MaintenancePhase = "Failed"
)

// Maintenance is a node's latest request to do something disruptive.
type Maintenance struct {
	// ID is the same on all nodes that make the same change. One of them goes first, and a failure halts the rest.
	// +kubebuilder:validation:MaxLength=32
	ID string `json:"id"`
	// Purpose is such as "the change to driver 595.91.07".
	// +kubebuilder:validation:MaxLength=128
	Purpose string           `json:"purpose"`
	Phase   MaintenancePhase `json:"phase"`
	// Recovery is set for a repair.
	// +optional
	Recovery Recovery `json:"recovery,omitempty"`
	// GPU is the PCI address of the card that a repair is for.
	// +optional
	// +kubebuilder:validation:MaxLength=32
	GPU string `json:"gpu,omitempty"`
	// Indices are those of the cards whose MIG layout changes.
	// +optional
	// +listType=atomic
	// +kubebuilder:validation:MaxItems=64
	Indices []int32 `json:"indices,omitempty"`
	// Pods lists the pods that a reset or a MIG change evicts.
	// +optional
	Pods PodNames `json:"pods,omitempty"`
	// SparesPods is true of a change that pods outlive. None is evicted, and the GPUs stay on offer.
	// +optional
	SparesPods bool `json:"sparesPods,omitempty"`
	// Round is new each time that the GPUs are withheld. A drain counts only for its own round, as pods may have come since.
	// +optional
	Round int64 `json:"round,omitempty"`
	// Problem is what blocks it on the host, or why it has failed.
	// +optional
	Problem *Finding `json:"problem,omitempty"`
}

// In reports whether there is a maintenance, in one of these phases.
func (m *Maintenance) In(phases ...MaintenancePhase) bool {
	return m != nil && slices.Contains(phases, m.Phase)
}

// Withholds reports whether there is a maintenance that keeps all of the GPUs from new pods. The others are about some cards, or none.
func (m *Maintenance) Withholds() bool {
	return m.In(MaintenanceDraining, MaintenanceWorking) && m.Recovery != RecoveryReset && len(m.Indices) == 0 && !m.SparesPods
}

// MaintenanceGrant is the controller's answer. The agent withholds the GPUs, and acts once the node is drained.
type MaintenanceGrant struct {
	ID string `json:"id"`
	// DrainedRound is the round in which the node was found to have no GPU pod.
	// +optional
	DrainedRound int64 `json:"drainedRound,omitempty"`
}

// Halt is the record of a change that has failed on a node. It outlasts that node.
type Halt struct {
	// Change is the maintenance's ID.
	Change string `json:"change"`
	Node   string `json:"node"`
	// +optional
	Evidence string `json:"evidence,omitempty"`
}

// Allows reports whether there is a grant, for the maintenance with this ID.
func (g *MaintenanceGrant) Allows(id string) bool { return g != nil && g.ID == id }
