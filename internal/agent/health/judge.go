package health

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/model/findings"
	"github.com/gpuwright/gpuwright/internal/node/probe"
)

// verdict is a fault, and what it takes to end it.
type verdict struct {
	v1alpha1.Finding
	Recovery v1alpha1.Recovery `json:"recovery"`
}

func needs(recovery v1alpha1.Recovery, reason v1alpha1.Reason, format string, args ...any) *verdict {
	return &verdict{*findings.New(reason, format, args...), recovery}
}

// recoveries are in order of cost.
var recoveries = []v1alpha1.Recovery{v1alpha1.RecoveryReset, v1alpha1.RecoveryReboot, v1alpha1.RecoveryManual}

func costlier(a, b v1alpha1.Recovery) bool {
	return slices.Index(recoveries, a) > slices.Index(recoveries, b)
}

const (
	drainP2P       = 3
	drainsByItself = "The driver asks for an end to the GPU's peer-to-peer traffic. The GPU returns by itself after that, and needs no reset"
)

// endsByItself is true of a fault that says nothing about an XID: the card does not start again for it.
func (v *verdict) endsByItself() bool { return v.Evidence == drainsByItself }

// driverDemands has the values of nvmlDeviceGpuRecoveryAction_t.
var driverDemands = map[float64]struct {
	recovery v1alpha1.Recovery
	words    string
}{
	1:        {v1alpha1.RecoveryReset, "a reset of the GPU"},
	2:        {v1alpha1.RecoveryReboot, "a reboot of the node"},
	drainP2P: {v1alpha1.RecoveryReset, "an end to the GPU's peer-to-peer traffic"},
	4:        {v1alpha1.RecoveryReset, "the GPU to be drained and reset"},
	5:        {v1alpha1.RecoveryManual, "a recovery of the IMEX domain"},
	6:        {v1alpha1.RecoveryReboot, "a reset of the PCI bus"},
	7:        {v1alpha1.RecoveryReboot, "a reboot of the whole system"},
}

// links is the most NVLinks that a card has had up in one boot.
type links struct {
	BootID   string `json:"bootID,omitempty"`
	Up       int    `json:"up,omitempty"`
	Switched bool   `json:"switched,omitempty"`
}

func (l links) down(reading *probe.Reading) int {
	if up, known := reading.Values[probe.NVLinksUp]; known && !reading.MIGEnabled {
		return max(l.Up-int(up), 0)
	}
	return 0
}

// judgeReading returns the fault that a reading shows, or nil. Another card's loss is that card's fault.
func judgeReading(gpu *v1alpha1.GPUIdentity, reading *probe.Reading, had links, otherLost bool) *verdict {
	values := reading.Values
	switch action := values[probe.RecoveryAction]; {
	case values[probe.RemapFailed] != 0:
		return needs(v1alpha1.RecoveryManual, v1alpha1.ReasonMemoryFailed, "A bad row of memory could not be remapped")
	case action == drainP2P && isBlackwellOrLater(gpu):
		return needs(v1alpha1.RecoveryManual, v1alpha1.ReasonRecoveryRequired, drainsByItself)
	case action != 0 && (!reading.AsksForReboot() || !otherLost):
		demand := driverDemands[action]
		return needs(cmp.Or(demand.recovery, v1alpha1.RecoveryManual), v1alpha1.ReasonRecoveryRequired,
			"The driver asks for %s", cmp.Or(demand.words, fmt.Sprint("recovery action ", action)))
	case !containsErrors(gpu, reading) && values[probe.UncorrectableErrors] != 0:
		return needs(v1alpha1.RecoveryReset, v1alpha1.ReasonMemoryFailed, "The card has had an uncorrectable memory error since its last reset")
	case had.Switched && had.down(reading) > 0:
		return needs(v1alpha1.RecoveryReset, v1alpha1.ReasonNVLinkDown, "Only %d of its %d NVLinks are up", had.Up-had.down(reading), had.Up)
	}
	return nil
}

// containsErrors is true of a card that keeps a memory error to one program, and raises XID 95 for one that it cannot.
// All that remap rows do, but for those of compute capability 8.6 and 8.9, such as the A10 and the L4.
func containsErrors(gpu *v1alpha1.GPUIdentity, reading *probe.Reading) bool {
	_, remaps := reading.Values[probe.RemapFailed] // which NVML may not tell with MIG on
	return reading.MIGEnabled || remaps && gpu.ComputeCapability != "8.6" && gpu.ComputeCapability != "8.9"
}

func isBlackwellOrLater(gpu *v1alpha1.GPUIdentity) bool {
	capability, _ := strconv.ParseFloat(gpu.ComputeCapability, 64)
	return capability >= 10
}

// judgeFailure returns the fault behind a card that cannot be read, or nil if that is not the hardware's doing.
func judgeFailure(problem *v1alpha1.Finding) *verdict {
	switch problem.Reason {
	case v1alpha1.ReasonGPULost:
		return &verdict{*problem, v1alpha1.RecoveryReboot}
	case v1alpha1.ReasonGPUUnresponsive, v1alpha1.ReasonRecoveryRequired:
		return &verdict{*problem, v1alpha1.RecoveryReset}
	}
	return nil
}

// blemish names what is wrong with a card that works. A direct link also goes down with the card at its other end.
func blemish(reading *probe.Reading, had links) string {
	switch values := reading.Values; {
	case reading.AsksForReboot():
		return "is on a node that the driver wants rebooted"
	case values[probe.RemapPending] != 0 || values[probe.RetirementPending] != 0:
		return "has bad memory that its next reset will retire"
	case values[probe.UncorrectableErrors] != 0:
		return "has contained a memory error"
	case had.down(reading) > 0:
		return fmt.Sprintf("has only %d of its %d NVLinks up", had.Up-had.down(reading), had.Up)
	}
	return ""
}
