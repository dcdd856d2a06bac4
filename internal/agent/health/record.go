package health

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/base/text"
	"github.com/gpuwright/gpuwright/internal/node/probe"
)

const (
	// memory is how long faults and repairs count against a card.
	memory = 24 * time.Hour
	// flapLimit is the fault, within that time, after which a card stays out.
	flapLimit = 4
)

// record is what is remembered of one card.
type record struct {
	// Raised is a fault that only an event told of, and Shown one that the card shows when asked.
	Raised *raised  `json:"raised,omitempty"`
	Shown  *verdict `json:"shown,omitempty"`
	// FailedTest says what a test has found.
	FailedTest string `json:"failedTest,omitempty"`
	// Episode is set from a card's failure to its recovery.
	Episode *episode `json:"episode,omitempty"`

	Faults   []time.Time `json:"faults,omitempty"`
	Repairs  []time.Time `json:"repairs,omitempty"`
	Flapping bool        `json:"flapping,omitempty"`
	Links    links       `json:"links,omitzero"`
	// Cleared is the admin's latest order to forget.
	Cleared string `json:"cleared,omitempty"`
	// Withdrawn is true if the history has the card as withdrawn by an admin.
	Withdrawn bool `json:"withdrawn,omitempty"`

	// untold is true from the start of an episode until TakeNewFault has told of it.
	untold bool
	// heard is when the watch last told of a fault. An older reading says nothing about that.
	heard      time.Time
	energy     float64
	blemish    string
	slowdowns  slowdowns
	unlicensed bool
}

type raised struct {
	XID    int32  `json:"xid"`
	BootID string `json:"bootID"`
	// Energy is the card's counter, which starts again when the card does. NVML has no other sign of a reset.
	Energy float64 `json:"energy,omitempty"`
}

type episode struct {
	Since      time.Time `json:"since"`
	Repairs    int32     `json:"repairs,omitempty"`
	ResetTried bool      `json:"resetTried,omitempty"`
	// LastRepair is a maintenance's ID, and RepairError why that did not help.
	LastRepair  string `json:"lastRepair,omitempty"`
	RepairError string `json:"repairError,omitempty"`
}

// fault joins the kinds. The driver's own demand counts above the table, for as long as it stands.
func (r *record) fault(policy *v1alpha1.HealthPolicy) *verdict {
	if r.Raised == nil {
		return cmp.Or(r.Shown, r.failedTest())
	}
	xid, recovery := nameXID(r.Raised.XID), recoveryFor(r.Raised.XID, policy)
	if r.Shown == nil || r.Shown.endsByItself() {
		return needs(recovery, v1alpha1.ReasonGPUError, "The driver raised %s, which needs a %s", xid, strings.ToLower(string(recovery)))
	}
	if r.Shown.Reason == v1alpha1.ReasonRecoveryRequired || costlier(r.Shown.Recovery, recovery) {
		recovery = r.Shown.Recovery
	}
	return needs(recovery, r.Shown.Reason, "%s, after %s", r.Shown.Evidence, xid)
}

// standing is why the card is out, or nil.
func (r *record) standing(policy *v1alpha1.HealthPolicy) *verdict {
	fault := r.fault(policy)
	switch {
	case r.Flapping && fault != nil:
		return needs(v1alpha1.RecoveryManual, v1alpha1.ReasonGPUFlapping, "The card has failed %d times in a day. %s", flapLimit, fault.Evidence)
	case r.Flapping:
		return needs(v1alpha1.RecoveryManual, v1alpha1.ReasonGPUFlapping, "The card has failed %d times in a day, and stays out although it looks well now", flapLimit)
	case fault != nil && r.Episode != nil && r.Episode.RepairError != "":
		return needs(fault.Recovery, fault.Reason, "%s. %s did not help: %s", fault.Evidence, text.Count(int(r.Episode.Repairs), "repair"), r.Episode.RepairError)
	}
	return fault
}

func (r *record) describe(standing *verdict, now time.Time) v1alpha1.Fault {
	fault := v1alpha1.Fault{Recovery: standing.Recovery, Repairs: int32(len(recent(r.Repairs, now)))}
	if r.Episode != nil {
		fault.Since, fault.Repairs = metav1.NewTime(r.Episode.Since.Truncate(time.Second)), max(fault.Repairs, r.Episode.Repairs)
		fault.ResetTried = r.Episode.ResetTried
	}
	if r.Raised != nil {
		fault.XID = r.Raised.XID
	}
	return fault
}

func (r *record) lost() bool {
	return r.Shown != nil && r.Shown.Reason == v1alpha1.ReasonGPULost || r.Raised != nil && r.Raised.XID == xidLost
}

func recent(times []time.Time, now time.Time) []time.Time {
	return slices.DeleteFunc(slices.Clone(times), func(at time.Time) bool { return now.Sub(at) > memory })
}

// raise keeps the XID that needs the most.
func (r *record) raise(xid int32, bootID string, policy *v1alpha1.HealthPolicy) {
	if r.Raised == nil || costlier(recoveryFor(xid, policy), recoveryFor(r.Raised.XID, policy)) {
		r.Raised = &raised{XID: xid, BootID: bootID, Energy: r.energy}
	}
}

// read takes in a reading, and returns the fault that it shows.
func (r *record) read(gpu *v1alpha1.GPUIdentity, reading *probe.Reading, otherLost bool) *verdict {
	r.Links.Up = max(r.Links.Up, int(reading.Values[probe.NVLinksUp]))
	r.energy, r.blemish = reading.Values[probe.EnergyMillijoules], blemish(reading, r.Links)
	licensed, known := reading.Values[probe.VGPULicensed]
	r.unlicensed = gpu.VGPU && known && licensed == 0
	return judgeReading(gpu, reading, r.Links, otherLost)
}

// warnings changes whenever a warning about the card does.
func (r *record) warnings() string { return fmt.Sprint(r.blemish, r.slowdowns.list(), r.unlicensed) }

// examine takes in a probe that began after all that we have heard, and so can also end a fault.
func (r *record) examine(gpu *probe.GPU, otherLost bool, bootID string, policy *v1alpha1.HealthPolicy) {
	// A reboot that does not bring a link back must not make its absence normal.
	if r.Links.BootID != bootID && (r.Shown == nil || r.Shown.Reason != v1alpha1.ReasonNVLinkDown) {
		r.Links = links{BootID: bootID}
	}
	r.Links.Switched = r.Links.Switched || gpu.SwitchLinks > 0
	before := r.Shown
	if r.Shown = r.read(&gpu.GPUIdentity, &gpu.Reading, otherLost); r.Raised == nil {
		return
	}
	_, counts := gpu.Values[probe.EnergyMillijoules]
	needed := recoveryFor(r.Raised.XID, policy)
	wasReset := counts && r.energy < r.Raised.Energy && needed == v1alpha1.RecoveryReset
	// Neither of these ends unless the card has started again.
	cameBack := r.Shown == nil && before != nil && !before.endsByItself() && !costlier(needed, before.Recovery) &&
		(before.Reason == v1alpha1.ReasonRecoveryRequired || before.Reason == v1alpha1.ReasonGPULost)
	if wasReset || cameBack {
		r.Raised = nil
	} else if counts && r.energy > r.Raised.Energy*1.1 { // not at every look, as each is a write to the disk
		r.Raised.Energy = r.energy
	}
}
