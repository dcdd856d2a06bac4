// Package health judges each GPU's faults by the recovery that they need, and remembers them on the node.
package health

import (
	"cmp"
	"fmt"
	"log/slog"
	"maps"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/model/facts"
	"github.com/gpuwright/gpuwright/internal/model/findings"
	"github.com/gpuwright/gpuwright/internal/node/host"
	"github.com/gpuwright/gpuwright/internal/node/inventory"
	"github.com/gpuwright/gpuwright/internal/node/probe"
)

const (
	stateFile   = "health.json"
	stateFormat = 1
)

type state struct {
	// Cards is by UUID, or by PCI address for a card that has never given one.
	Cards     map[string]*record  `json:"cards,omitempty"`
	Incidents []v1alpha1.Incident `json:"incidents,omitempty"`
}

// FaultStore holds the records of a node's cards. It is safe for concurrent use, and nothing in it waits for the driver.
type FaultStore struct {
	root host.Root
	// Now is the clock.
	Now func() time.Time

	mu     sync.Mutex
	spec   v1alpha1.GPUNodeSpec
	bootID string
	state
	// anyLost is true if the last survey found a card lost, which may be a hidden one.
	anyLost bool
	// unaddressed are the incidents whose pods are not yet known.
	unaddressed []incident
}

// Open reads what an earlier agent left. With host.ErrDamagedState it also returns a fault store that works.
func Open(root host.Root) (*FaultStore, error) {
	b := &FaultStore{root: root, Now: time.Now}
	var saved state
	err := root.LoadState(stateFile, stateFormat, &saved)
	if err == nil {
		b.state = saved
		maps.DeleteFunc(b.Cards, func(_ string, r *record) bool { return r == nil })
	}
	return b, err
}

// Follow applies a spec, and ends the faults that last only for a boot or that the policy no longer takes for any.
func (b *FaultStore) Follow(spec *v1alpha1.GPUNodeSpec, bootID string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.spec, b.bootID = *spec, bootID
	for _, r := range b.Cards {
		if r.Raised != nil && (r.Raised.BootID != bootID || recoveryFor(r.Raised.XID, &spec.Health) == "") {
			r.Raised = nil
		}
	}
}

// Hear takes a notice from the watch, and reports whether the node's report has changed. No notice ends a fault.
func (b *FaultStore) Hear(gpu *v1alpha1.GPU, notice probe.Notice) (changed bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	r, policy := b.recordOf(gpu), &b.spec.Health
	before, blemishBefore := r.standing(policy), r.blemish
	var shown *verdict
	switch {
	case notice.Reading != nil:
		shown = r.read(notice.Reading, b.otherLost(r))
	case notice.Failure != nil:
		shown = judgeFailure(findings.New(notice.Failure.Reason, "%s", notice.Failure.Evidence))
	case recoveryFor(notice.XID, policy) != "":
		r.raise(notice.XID, b.bootID, policy)
		r.heard = b.Now()
	case actionFor(notice.XID, policy) == v1alpha1.XIDApplication:
		b.note(gpu, findings.New(v1alpha1.ReasonGPUApplicationError, "The driver raised %s, and the GPU stays in service", nameXID(notice.XID)))
	}
	if shown != nil {
		r.Shown, r.heard = shown, b.Now()
	}
	b.settle(gpu, r)
	return r.blemish != blemishBefore || !reflect.DeepEqual(before, r.standing(policy))
}

// Clear carries out the admin's orders to forget.
func (b *FaultStore) Clear(cards []inventory.Card) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for i := range cards {
		gpu := &cards[i].GPU
		order := b.spec.OrderFor(gpu.Key())
		if order.Cleared == "" {
			continue
		}
		if r := b.recordOf(gpu); order.Cleared != r.Cleared {
			if r.Episode != nil {
				b.note(gpu, findings.New(v1alpha1.ReasonGPURecovered, "An admin has cleared its fault"))
			}
			*r = record{Cleared: order.Cleared}
		}
	}
}

// KnowsOfLoss reports whether a card is known to have fallen off the bus.
func (b *FaultStore) KnowsOfLoss() bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.anyLost || len(b.lostRecords()) > 0
}

// WouldFault reports whether a reading shows a fault. It records nothing.
func (b *FaultStore) WouldFault(gpu *v1alpha1.GPU, reading *probe.Reading) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	r := cmp.Or(b.Cards[gpu.Key()], &record{})
	return judgeReading(reading, r.Links, b.otherLost(r)) != nil
}

// Review takes in a survey that began at a time.
func (b *FaultStore) Review(cards []inventory.Card, began time.Time) {
	b.mu.Lock()
	defer b.mu.Unlock()
	// The survey that finds a card back may hold readings of the others from before.
	wasLost, lostBefore := b.anyLost, b.lostRecords()
	b.anyLost = slices.ContainsFunc(cards, func(card inventory.Card) bool { return card.HasProblem(v1alpha1.ReasonGPULost) })
	awaited := slices.ContainsFunc(cards, func(card inventory.Card) bool { return card.HasProblem(v1alpha1.ReasonWaitingForGPU) })
	var present []string
	for i := range cards {
		card := &cards[i]
		present = append(present, card.Key())
		if card.HiddenBy(b.spec.GPUs) {
			// A loss that is over must not go on explaining the other cards' faults.
			if r := b.Cards[card.Key()]; r != nil && r.lost() && card.Probed != nil {
				r.Shown, r.Raised = nil, nil
			}
			continue
		}
		r := b.recordOf(&card.GPU)
		switch {
		case r.heard.After(began):
		case card.Probed != nil:
			// One lost GPU makes the driver ask for a reboot on all of them, so wait for every GPU to answer before blaming one.
			putOff := awaited && (r.Shown == nil || r.Shown.Reason != v1alpha1.ReasonRecoveryRequired)
			r.examine(card.Probed, b.anyLost || wasLost || anyBeside(lostBefore, r) || putOff, b.bootID, &b.spec.Health)
		case card.Problem == nil:
		case card.Problem.Reason == v1alpha1.ReasonHeldByOtherDriver: // which to NVML looks like a loss
			*r = record{Cleared: r.Cleared}
		default:
			if shown := judgeFailure(card.Problem); shown != nil && (r.Shown == nil || r.Shown.Reason != shown.Reason) {
				r.Shown = shown
			}
		}
		b.settle(&card.GPU, r)
	}
	// A card that cannot give its UUID may be any of those that we remember.
	if !slices.ContainsFunc(cards, func(card inventory.Card) bool { return card.UUID == "" }) {
		maps.DeleteFunc(b.Cards, func(key string, _ *record) bool { return !slices.Contains(present, key) })
	}
}

func (b *FaultStore) lostRecords() []*record {
	return slices.DeleteFunc(slices.Collect(maps.Values(b.Cards)), func(r *record) bool { return !r.lost() })
}

// otherLost reports whether a card is lost that may explain a fault of this one.
func (b *FaultStore) otherLost(own *record) bool { return b.anyLost || anyBeside(b.lostRecords(), own) }

func anyBeside(records []*record, own *record) bool {
	return slices.ContainsFunc(records, func(r *record) bool { return r != own })
}

func (b *FaultStore) recordOf(gpu *v1alpha1.GPU) *record {
	if b.Cards == nil {
		b.Cards = map[string]*record{}
	}
	key := gpu.Key()
	if b.Cards[key] == nil {
		b.Cards[key] = cmp.Or(b.Cards[gpu.PCIAddress], &record{})
		if key != gpu.PCIAddress {
			delete(b.Cards, gpu.PCIAddress)
		}
	}
	return b.Cards[key]
}

// settle begins or ends an episode.
func (b *FaultStore) settle(gpu *v1alpha1.GPU, r *record) {
	switch now, standing := b.Now(), r.standing(&b.spec.Health); {
	case standing != nil && r.Episode == nil:
		r.Episode, r.Faults = &episode{Since: now}, append(recent(r.Faults, now), now)
		r.Flapping = len(r.Faults) >= flapLimit
		b.note(gpu, &r.standing(&b.spec.Health).Finding)
	case standing == nil && r.Episode != nil:
		r.Episode = nil
		b.note(gpu, findings.New(v1alpha1.ReasonGPURecovered, "Its fault has ended"))
	}
}

// Out reports whether a card is kept from pods, for a fault or by an admin.
func (b *FaultStore) Out(gpu *v1alpha1.GPU) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	return cmp.Or(b.Cards[gpu.Key()], &record{}).standing(&b.spec.Health) != nil || b.spec.OrderFor(gpu.Key()).Withdrawn
}

// Faults returns those that stand, by v1alpha1.GPU.Key.
func (b *FaultStore) Faults() map[string]facts.Fault {
	b.mu.Lock()
	defer b.mu.Unlock()
	faults := map[string]facts.Fault{}
	for key, r := range b.Cards {
		if standing := r.standing(&b.spec.Health); standing != nil {
			faults[key] = facts.Fault{Finding: standing.Finding, Fault: r.describe(standing, b.Now())}
		}
	}
	return faults
}

// Describe adds the incidents to a report, and warns of cards that work and are not quite well.
func (b *FaultStore) Describe(report *v1alpha1.Report) {
	b.mu.Lock()
	defer b.mu.Unlock()
	report.Incidents = slices.Clone(b.Incidents)
	var blemishes []string
	for i := range report.GPUs {
		if gpu, r := &report.GPUs[i], b.Cards[report.GPUs[i].Key()]; r != nil && r.blemish != "" && gpu.State == v1alpha1.GPUHealthy {
			blemishes = append(blemishes, fmt.Sprintf("GPU %d (%s) %s", gpu.Index, gpu.PCIAddress, r.blemish))
		}
	}
	if len(blemishes) > 0 {
		report.Warnings = append(report.Warnings, *findings.New(v1alpha1.ReasonGPUDegraded, "%s", strings.Join(blemishes, ". ")))
	}
}

// Save writes the fault store to the node's disk, if it has changed.
func (b *FaultStore) Save() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.Cards == nil {
		return nil
	}
	err := b.root.SaveState(stateFile, stateFormat, b.state)
	if err != nil {
		slog.Warn("the GPUs' faults were not saved; a restart would forget those that only an XID told of", "err", err)
	}
	return err
}

// Forget empties the fault store without writing, for an uninstall.
func (b *FaultStore) Forget() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.state, b.unaddressed = state{}, nil
}
