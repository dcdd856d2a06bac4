// Package health judges each GPU's faults by the recovery that they need, and remembers them on the node.
package health

import (
	"cmp"
	"errors"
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
	Boot      boot                `json:"boot,omitzero"`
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
	// history has a file of its own, since it is large and seldom changes.
	history           []v1alpha1.HistoryEntry
	historyUnsaved    bool
	fabricManagerDown bool
}

// Open reads what an earlier agent left. With host.ErrDamagedState it also returns a fault store that works.
func Open(root host.Root) (*FaultStore, error) {
	s := &FaultStore{root: root, Now: time.Now}
	var saved state
	err := root.LoadState(stateFile, stateFormat, &saved)
	if err == nil {
		s.state = saved
		maps.DeleteFunc(s.Cards, func(_ string, r *record) bool { return r == nil })
	}
	var history []v1alpha1.HistoryEntry
	historyErr := root.LoadState(historyFile, stateFormat, &history)
	if historyErr == nil {
		s.history = history
	}
	// An error that stops the agent must not hide behind one that does not.
	if historyErr != nil && (err == nil || errors.Is(err, host.ErrDamagedState)) {
		err = historyErr
	}
	return s, err
}

// Follow applies a spec, and ends the faults that last only for a boot or that the policy no longer takes for any.
func (s *FaultStore) Follow(spec *v1alpha1.GPUNodeSpec, bootID string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.spec, s.bootID = *spec, bootID
	for _, r := range s.Cards {
		if r.Raised != nil && (r.Raised.BootID != bootID || recoveryFor(r.Raised.XID, &spec.Health) == "") {
			r.Raised = nil
		}
	}
}

// Hear takes a notice from the watch, and reports whether the node's report has changed. No notice ends a fault.
func (s *FaultStore) Hear(gpu *v1alpha1.GPU, notice probe.Notice) (changed bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.hear(gpu, notice)
}

func (s *FaultStore) hear(gpu *v1alpha1.GPU, notice probe.Notice) (changed bool) {
	r, policy := s.recordOf(gpu), &s.spec.Health
	before, warnedOf := r.standing(policy), r.warnings()
	var shown *verdict
	switch {
	case notice.Reading != nil:
		shown = r.read(&gpu.GPUIdentity, notice.Reading, s.otherLost(r))
		s.readSlowdowns(gpu, r, notice.Reading)
	case notice.Failure != nil:
		shown = judgeFailure(findings.New(notice.Failure.Reason, "%s", notice.Failure.Evidence))
	case recoveryFor(notice.XID, policy) != "":
		r.raise(notice.XID, s.bootID, policy)
		r.heard = s.Now()
	case actionFor(notice.XID, policy) == v1alpha1.XIDApplication:
		s.note(gpu, findings.New(v1alpha1.ReasonGPUApplicationError, "The driver raised %s, and the GPU stays in service", nameXID(notice.XID)))
	}
	if shown != nil {
		r.Shown, r.heard = shown, s.Now()
	}
	s.updateEpisode(gpu, r)
	return r.warnings() != warnedOf || !reflect.DeepEqual(before, r.standing(policy))
}

func (s *FaultStore) readSlowdowns(gpu *v1alpha1.GPU, r *record, reading *probe.Reading) {
	for _, cause := range r.slowdowns.read(reading, gpu.RuleOf(s.spec.GPUs).PowerLimitWatts > 0, s.Now()) {
		s.noteQuietly(gpu, findings.New(v1alpha1.ReasonGPUSlowed, "The card %s", cause))
	}
}

// Clear carries out the admin's orders to forget, and records withdrawals.
func (s *FaultStore) Clear(cards []inventory.Card) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for i := range cards {
		gpu := &cards[i].GPU
		order := s.spec.OrderFor(gpu.Key())
		if s.followWithdrawal(gpu, order); order.Cleared == "" {
			continue
		}
		if r := s.recordOf(gpu); order.Cleared != r.Cleared {
			if r.Episode != nil {
				s.note(gpu, findings.New(v1alpha1.ReasonGPURecovered, "An admin has cleared its fault"))
			}
			*r = record{Cleared: order.Cleared, Withdrawn: r.Withdrawn}
		}
	}
}

// KnowsOfLoss reports whether a card is known to have fallen off the bus.
func (s *FaultStore) KnowsOfLoss() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.anyLost || len(s.lostRecords()) > 0
}

// WouldFault reports whether a reading shows a fault. It records nothing.
func (s *FaultStore) WouldFault(gpu *v1alpha1.GPU, reading *probe.Reading) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	r := cmp.Or(s.Cards[gpu.Key()], &record{})
	return judgeReading(&gpu.GPUIdentity, reading, r.Links, s.otherLost(r)) != nil
}

// Review takes in a survey that began at a time.
func (s *FaultStore) Review(cards []inventory.Card, began time.Time) {
	s.mu.Lock()
	defer s.mu.Unlock()
	// The survey that finds a card back may hold readings of the others from before.
	wasLost, lostBefore := s.anyLost, s.lostRecords()
	s.anyLost = slices.ContainsFunc(cards, func(card inventory.Card) bool { return card.HasProblem(v1alpha1.ReasonGPULost) })
	awaited := slices.ContainsFunc(cards, func(card inventory.Card) bool { return card.HasProblem(v1alpha1.ReasonWaitingForGPU) })
	var present []string
	for i := range cards {
		card := &cards[i]
		present = append(present, card.Key())
		if card.HiddenBy(s.spec.GPUs) {
			// A loss that is over must not go on explaining the other cards' faults.
			if r := s.Cards[card.Key()]; r != nil && r.lost() && card.Probed != nil {
				r.Shown, r.Raised = nil, nil
			}
			continue
		}
		r, parked := s.recordOf(&card.GPU), card.HasProblem(v1alpha1.ReasonHeldByOtherDriver)
		switch {
		case r.heard.After(began):
		case card.Probed != nil:
			// One lost GPU makes the driver ask for a reboot on all of them, so wait for every GPU to answer before blaming one.
			putOff := awaited && (r.Shown == nil || r.Shown.Reason != v1alpha1.ReasonRecoveryRequired)
			r.examine(card.Probed, s.anyLost || wasLost || anyBeside(lostBefore, r) || putOff, s.bootID, &s.spec.Health)
		case card.ForVMs && (card.Problem == nil || parked), parked && r.FailedTest != "":
			r.Shown, r.Raised = nil, nil // no probe will ever say that these have ended
		case card.Problem == nil:
		case parked: // which to NVML looks like a loss
			*r = record{Cleared: r.Cleared, Withdrawn: r.Withdrawn}
		default:
			if shown := judgeFailure(card.Problem); shown != nil && (r.Shown == nil || r.Shown.Reason != shown.Reason) {
				r.Shown = shown
			}
		}
		s.updateEpisode(&card.GPU, r)
	}
	// A card that cannot give its UUID may be any of those that we remember.
	if !slices.ContainsFunc(cards, func(card inventory.Card) bool { return card.UUID == "" }) {
		maps.DeleteFunc(s.Cards, func(key string, _ *record) bool { return !slices.Contains(present, key) })
	}
}

func (s *FaultStore) lostRecords() []*record {
	return slices.DeleteFunc(slices.Collect(maps.Values(s.Cards)), func(r *record) bool { return !r.lost() })
}

// otherLost reports whether a card is lost that may explain a fault of this one.
func (s *FaultStore) otherLost(own *record) bool { return s.anyLost || anyBeside(s.lostRecords(), own) }

func anyBeside(records []*record, own *record) bool {
	return slices.ContainsFunc(records, func(r *record) bool { return r != own })
}

func (s *FaultStore) recordOf(gpu *v1alpha1.GPU) *record {
	if s.Cards == nil {
		s.Cards = map[string]*record{}
	}
	key := gpu.Key()
	if s.Cards[key] == nil {
		s.Cards[key] = cmp.Or(s.Cards[gpu.PCIAddress], &record{})
		if key != gpu.PCIAddress {
			delete(s.Cards, gpu.PCIAddress)
		}
	}
	return s.Cards[key]
}

// updateEpisode begins or ends an episode.
func (s *FaultStore) updateEpisode(gpu *v1alpha1.GPU, r *record) {
	switch now, standing := s.Now(), r.standing(&s.spec.Health); {
	case standing != nil && r.Episode == nil:
		r.Episode, r.Faults = &episode{Since: now}, append(recent(r.Faults, now), now)
		r.Flapping, r.untold = len(r.Faults) >= flapLimit, true
		s.note(gpu, &r.standing(&s.spec.Health).Finding)
	case standing == nil && r.Episode != nil:
		r.Episode = nil
		s.note(gpu, findings.New(v1alpha1.ReasonGPURecovered, "Its fault has ended"))
	}
}

// Out reports whether a card is kept from pods, for a fault or by an admin.
func (s *FaultStore) Out(gpu *v1alpha1.GPU) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return cmp.Or(s.Cards[gpu.Key()], &record{}).standing(&s.spec.Health) != nil || s.spec.OrderFor(gpu.Key()).Withdrawn
}

// Faults returns those that stand, by v1alpha1.GPU.Key.
func (s *FaultStore) Faults() map[string]facts.Fault {
	s.mu.Lock()
	defer s.mu.Unlock()
	faults := map[string]facts.Fault{}
	for key, r := range s.Cards {
		if standing := r.standing(&s.spec.Health); standing != nil {
			faults[key] = facts.Fault{Finding: standing.Finding, Fault: r.describe(standing, s.Now())}
		}
	}
	return faults
}

// Describe adds the incidents to a report, and warns of cards that work and are not quite well.
func (s *FaultStore) Describe(report *v1alpha1.Report) {
	s.mu.Lock()
	defer s.mu.Unlock()
	report.Incidents = slices.Clone(s.Incidents)
	var blemishes, slowed, unlicensed []string
	for i := range report.GPUs {
		gpu, r := &report.GPUs[i], s.Cards[report.GPUs[i].Key()]
		if r == nil || gpu.State != v1alpha1.GPUHealthy {
			continue
		}
		if r.blemish != "" {
			blemishes = append(blemishes, fmt.Sprintf("GPU %d (%s) %s", gpu.Index, gpu.PCIAddress, r.blemish))
		}
		if r.unlicensed {
			unlicensed = append(unlicensed, fmt.Sprintf("GPU %d (%s) has no vGPU license", gpu.Index, gpu.PCIAddress))
		}
		if gpu.Slowdowns = r.slowdowns.list(); len(gpu.Slowdowns) > 0 {
			slowed = append(slowed, fmt.Sprintf("GPU %d (%s) %s", gpu.Index, gpu.PCIAddress, strings.Join(gpu.Slowdowns, ", and ")))
		}
	}
	warn := func(reason v1alpha1.Reason, sentences ...string) {
		if evidence := strings.Join(sentences, ". "); evidence != "" {
			report.Warnings = append(report.Warnings, *findings.New(reason, "%s", evidence))
		}
	}
	warn(v1alpha1.ReasonGPUDegraded, blemishes...)
	warn(v1alpha1.ReasonGPUSlowed, slowed...)
	warn(v1alpha1.ReasonVGPUUnlicensed, unlicensed...)
	warn(v1alpha1.ReasonNVSwitchError, s.Boot.SwitchError)
	if s.fabricManagerDown && report.Blocker == nil {
		warn(v1alpha1.ReasonFabricManagerDown, "The fabric manager has ended")
	}
}

// Save writes the fault store to the node's disk, if it has changed.
func (s *FaultStore) Save() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.Cards == nil {
		return nil
	}
	if s.historyUnsaved {
		s.historyUnsaved = s.root.SaveState(historyFile, stateFormat, s.history) != nil
	}
	err := s.root.SaveState(stateFile, stateFormat, s.state)
	if err != nil {
		slog.Warn("the GPUs' faults were not saved; a restart would forget those that only an XID told of", "err", err)
	}
	return err
}

// Forget empties the fault store without writing, for an uninstall.
func (s *FaultStore) Forget() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.state, s.unaddressed, s.history, s.historyUnsaved, s.fabricManagerDown = state{}, nil, nil, false, false
}
