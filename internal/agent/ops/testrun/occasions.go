package testrun

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/agent/engine"
	"github.com/gpuwright/gpuwright/internal/model/findings"
	"github.com/gpuwright/gpuwright/internal/model/window"
	"github.com/gpuwright/gpuwright/internal/node/inventory"
)

// leastIdle keeps a scheduled test out of the gap between two jobs of a queue.
const leastIdle = 30 * time.Second

// occasion is why a policy requires a test. It completes "because".
type occasion string

const (
	isNew         occasion = "it is new"
	wasFaulty     occasion = "it has had a fault"
	driverChanged occasion = "its driver has changed"
)

func (o occasion) requiredBy(policy *v1alpha1.TestPolicy) bool {
	return map[occasion]bool{isNew: policy.NewGPUs, wasFaulty: policy.AfterRepair, driverChanged: policy.AfterDriverChange}[o]
}

// Observe notes the occasions for a test, and says which cards wait for one.
func (m *Manager) Observe(_ context.Context, pass *engine.Pass) {
	cards := pass.Survey.Cards
	for i := range cards {
		card := &cards[i]
		r := m.recordOf(card.UUID)
		m.noteOccasions(pass, card, r)
		card.Test, card.Measured, card.AwaitsTest = r.Test, r.Measured, nil
		switch {
		case r.Test.Is(v1alpha1.TestRunning):
			card.Test = r.Test.DeepCopy()
			card.Test.Message = m.running.progressOf(card.UUID)
			card.AwaitsTest = findings.New(v1alpha1.ReasonGPUTesting, "The card is being tested")
		case r.Due.requiredBy(&pass.Spec.Health.Test):
			card.AwaitsTest = findings.New(v1alpha1.ReasonGPUTesting, "The card has to pass a test because %s, and is tested once nothing uses it", r.Due)
		}
	}
	// A card that cannot give its UUID may be any of those that we remember.
	if !slices.ContainsFunc(cards, func(card inventory.Card) bool { return card.UUID == "" }) {
		maps.DeleteFunc(m.state.Cards, func(uuid string, _ *record) bool {
			return !slices.ContainsFunc(cards, func(card inventory.Card) bool { return card.UUID == uuid })
		})
	}
	for i := range cards {
		cards[i].TestScheduled = m.isScheduled(pass, &cards[i])
	}
	pass.Facts.Devices = pass.Survey.Devices()
}

func (m *Manager) noteOccasions(pass *engine.Pass, card *inventory.Card, r *record) {
	note := func(happened bool, o occasion) {
		// While the spec is provisional, the policy that will apply is not known.
		if happened && (pass.Spec.Provisional || o.requiredBy(&pass.Spec.Health.Test)) {
			r.Due = o
		}
	}
	_, faulty := pass.Facts.Faults[card.Key()]
	note(m.FaultStore.TakeNewFault(&card.GPU) || faulty, wasFaulty)
	if version := pass.Survey.LoadedDriver; card.Probed != nil && pass.Facts.Driver.Works {
		note(r.Driver != "" && r.Driver != version, driverChanged)
		note(r.Driver == "" && !m.Seen(card.UUID), isNew)
		r.Driver = version
	}
	if card.MIGMode || !pass.Spec.Provisional && !r.Due.requiredBy(&pass.Spec.Health.Test) {
		r.Due = ""
	}
}

// isScheduled reports whether the schedule has come round for a card, and that has been idle for a while.
func (m *Manager) isScheduled(pass *engine.Pass, card *inventory.Card) bool {
	r, policy, now := m.recordOf(card.UUID), &pass.Spec.Health.Test, m.Now()
	if policy.Schedule == "" {
		r.ScheduleFrom = time.Time{}
		return false
	}
	r.ScheduleFrom = cmp.Or(r.ScheduleFrom, now.Truncate(time.Second))
	due, err := window.Next(policy.Schedule, policy.TimeZone, r.ScheduleFrom)
	if err != nil || r.idleSince.IsZero() {
		return false
	}
	if wait := max(due.Sub(now), r.idleSince.Add(leastIdle).Sub(now)); wait > 0 {
		pass.Soon = min(cmp.Or(pass.Soon, time.Minute), wait)
		return false
	}
	return true
}
