// Package repair resets a faulty GPU or reboots its node, as a maintenance and as far as the policy allows.
package repair

import (
	"context"
	"errors"
	"fmt"
	"path"
	"time"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/agent/health"
	"github.com/gpuwright/gpuwright/internal/agent/maintenance"
	"github.com/gpuwright/gpuwright/internal/agent/usage"
	"github.com/gpuwright/gpuwright/internal/base/text"
	"github.com/gpuwright/gpuwright/internal/model/findings"
	"github.com/gpuwright/gpuwright/internal/node/host"
	"github.com/gpuwright/gpuwright/internal/node/inventory"
)

const (
	rebootTimeout = 30 * time.Second
	longestPause  = 10 * time.Minute
	// Poll is how often a faulty card is looked at. No event tells of its recovery, or of a process that lets go.
	Poll = 10 * time.Second
)

// Resetter resets a card.
type Resetter interface {
	Reset(ctx context.Context, pciAddress, smi string) error
}

// Manager belongs to the agent's loop. A pass calls ExcludeBusyGPUs, asks the driver, and then calls Step.
type Manager struct {
	Root        host.Root
	FaultStore  *health.FaultStore
	Maintenance *maintenance.Tracker
	Resetter    Resetter
	// Watched reports whether the agent's own watch has a card open.
	Watched func(pciAddress string) bool
	// Finished is called when a reset has ended, or a reboot has been asked for.
	Finished func()
	// AwaitReport returns once the API server knows that a repair has begun, or that has taken too long.
	AwaitReport func(ctx context.Context, repairID string)
	Now         func() time.Time

	// attempt is this process's at the repair that is at work. After a kill it is simply made again.
	attempt *attempt
	// refusal is why the last reset could not be made. No other begins before retryAt, and none keeps the grant meanwhile.
	refusal *v1alpha1.Finding
	pause   time.Duration
	retryAt time.Time
}

type attempt struct {
	done chan error
	// over is true once a reset's result has been taken, before a survey.
	over bool
	err  error
}

func (m *Manager) working() *v1alpha1.Maintenance {
	if repair := m.Maintenance.Report(); repair.In(v1alpha1.MaintenanceWorking) {
		return repair
	}
	return nil
}

// ExcludeBusyGPUs keeps a survey from opening the card that is being reset.
func (m *Manager) ExcludeBusyGPUs(s *inventory.Survey) {
	repair := m.working()
	if repair == nil || repair.Recovery != v1alpha1.RecoveryReset {
		return
	}
	for _, card := range concerned(s, repair) {
		if try := m.attempt; try != nil && !try.over {
			select {
			case try.err = <-try.done:
				if try.over = true; try.err == nil {
					m.FaultStore.WasReset(&card.GPU)
				}
			default:
			}
		}
		if m.attempt == nil || !m.attempt.over {
			card.Problem = findings.New(v1alpha1.ReasonGPUResetting, "The card is being reset")
		}
	}
}

// concerned returns the cards that a repair may cure.
func concerned(s *inventory.Survey, repair *v1alpha1.Maintenance) (cards []*inventory.Card) {
	for i := range s.Cards {
		if repair.Recovery == v1alpha1.RecoveryReboot || s.Cards[i].PCIAddress == repair.GPU {
			cards = append(cards, &s.Cards[i])
		}
	}
	return cards
}

// Step takes the next step, given the cards as the fault store has marked them. It reports whether they should be looked at again.
func (m *Manager) Step(ctx context.Context, s *inventory.Survey, gpus []v1alpha1.GPU, grant *v1alpha1.MaintenanceGrant) (again bool, err error) {
	repair := m.working()
	if repair == nil {
		m.attempt = nil
		err := m.Maintenance.Advance(m.request(ctx, s, gpus), grant, m.Now())
		return m.working() != nil, err
	}
	if err := m.Maintenance.Advance(&maintenance.Request{ID: repair.ID}, grant, m.Now()); err != nil {
		return false, err
	}
	if try := m.attempt; try != nil && repair.Recovery == v1alpha1.RecoveryReboot && len(try.done) > 0 {
		try.err = <-try.done
	}
	switch try := m.attempt; {
	case m.working() == nil: // it has taken too long
		return true, m.end(s, repair, errors.New(m.Maintenance.Report().Problem.Evidence))
	case try != nil && try.err != nil && m.postpone(s, repair, inventory.Explain(try.err, v1alpha1.ReasonRepairFailed)):
		return true, m.Maintenance.End(nil)
	case try != nil && try.err != nil:
		return true, m.end(s, repair, try.err)
	case try != nil && try.over, repair.Recovery == v1alpha1.RecoveryReboot && m.Maintenance.Rebooted():
		if unsettled(s) {
			return false, nil
		}
		return true, m.end(s, repair, nil)
	case try == nil:
		return m.begin(ctx, s, repair)
	}
	return false, nil
}

// postpone takes back a reset that a program has stood in the way of. On a card that hangs, such a program may never go, so there the try counts.
func (m *Manager) postpone(s *inventory.Survey, repair *v1alpha1.Maintenance, failure *v1alpha1.Finding) bool {
	cards := concerned(s, repair)
	if failure.Reason != v1alpha1.ReasonRepairBlocked || len(cards) != 1 || cards[0].Probed == nil {
		return false
	}
	m.FaultStore.CancelRepair(&cards[0].GPU, repair)
	m.refusal, m.pause = failure, min(max(2*m.pause, Poll), longestPause)
	m.retryAt = m.Now().Add(m.pause)
	return true
}

// unsettled is true while the survey has yet to show how the cards are.
func unsettled(s *inventory.Survey) bool {
	return s.Blocker != nil && findings.StateOf(s.Blocker.Reason) == findings.Waiting || s.AwaitsCard()
}

// request puts a reboot first, as that is a try for every card.
func (m *Manager) request(ctx context.Context, s *inventory.Survey, gpus []v1alpha1.GPU) *maintenance.Request {
	var gpu *v1alpha1.GPU
	var remedy v1alpha1.Recovery
	for i := range gpus {
		if next := m.FaultStore.Remedy(&gpus[i], canReset(s)); next != "" && (gpu == nil || next == v1alpha1.RecoveryReboot && remedy != next) {
			gpu, remedy = &gpus[i], next
		}
	}
	if gpu == nil || unsettled(s) {
		return nil
	}
	request := &maintenance.Request{
		ID: v1alpha1.Fingerprint(gpu.UUID, gpu.PCIAddress, gpu.Fault.Since, gpu.Fault.Repairs, remedy, m.Root.BootID()), Recovery: remedy, GPU: gpu.PCIAddress,
		Purpose: fmt.Sprint("the reboot for GPU ", gpu.Index), Prepared: true, Busy: func() *v1alpha1.Finding { return nil },
	}
	if remedy == v1alpha1.RecoveryReset {
		holders, err := s.Holders(ctx)
		request.Purpose, request.Pods = fmt.Sprint("the reset of GPU ", gpu.Index), usage.PodNames(holders[gpu.UUID])
		request.Prepared, request.Busy = err == nil && !m.Watched(gpu.PCIAddress), func() *v1alpha1.Finding { return m.users(&s.Cards[gpu.Index]) }
	}
	if m.Now().Before(m.retryAt) && remedy == v1alpha1.RecoveryReset {
		request.Prepared, request.Obstacle = false, m.refusal
	}
	if why := m.whyImpossible(s, remedy); why != "" {
		request.Prepared, request.Obstacle = false, findings.New(v1alpha1.ReasonRepairBlocked, "%s", why)
	}
	return request
}

// whyImpossible keeps pods from being evicted for a repair that this node cannot make.
func (m *Manager) whyImpossible(s *inventory.Survey, remedy v1alpha1.Recovery) string {
	switch {
	case s.InContainer:
		return "The node is a container, and its GPUs and kernel are the outer host's"
	case remedy == v1alpha1.RecoveryReboot && m.Root.RebootCommand() == nil:
		return "The host has neither systemctl nor reboot, so gpuwright cannot reboot it"
	case remedy == v1alpha1.RecoveryReset && !canReset(s):
		return "The node has no working driver with nvidia-smi, which a reset needs"
	}
	return ""
}

func canReset(s *inventory.Survey) bool { return findSMI(s) != "" }

// users names the processes that would have a reset refused.
func (m *Manager) users(card *inventory.Card) *v1alpha1.Finding {
	if card.Probed == nil || len(card.Probed.Processes) == 0 {
		return nil
	}
	var names []string
	for _, process := range card.Probed.Processes {
		names = append(names, m.Root.Process(process.PID).String())
	}
	return findings.New(v1alpha1.ReasonRepairBlocked, "The GPU is held by %s", text.Some(names))
}

// begin acts only once the try is on the disk, so that no reboot can repeat without end.
func (m *Manager) begin(ctx context.Context, s *inventory.Survey, repair *v1alpha1.Maintenance) (again bool, err error) {
	for _, card := range concerned(s, repair) {
		m.FaultStore.BeginRepair(&card.GPU, repair)
	}
	if err := m.FaultStore.Save(); err != nil {
		return false, err
	}
	try := &attempt{done: make(chan error, 1)}
	if m.attempt = try; repair.Recovery == v1alpha1.RecoveryReboot {
		go func() {
			m.AwaitReport(ctx, repair.ID)
			ctx, cancel := context.WithTimeout(ctx, rebootTimeout)
			defer cancel()
			try.done <- m.Root.Reboot(ctx)
			m.Finished()
		}()
		return false, nil
	}
	smi := findSMI(s)
	if smi == "" || len(concerned(s, repair)) == 0 {
		try.over, try.err = true, errors.New("the node has no working driver with nvidia-smi")
		return true, nil
	}
	// A reset can take a minute, for which the other cards must not wait.
	go func() {
		try.done <- m.Resetter.Reset(ctx, repair.GPU, smi)
		m.Finished()
	}()
	return false, nil
}

func findSMI(s *inventory.Survey) string {
	if s.Driver == nil {
		return ""
	}
	for _, mount := range s.Driver.Edits.Mounts {
		if path.Base(mount.HostPath) == "nvidia-smi" {
			return mount.HostPath
		}
	}
	return ""
}

func (m *Manager) end(s *inventory.Survey, repair *v1alpha1.Maintenance, err error) error {
	why := ""
	if err != nil {
		why = text.Line(err.Error(), 300)
	}
	var failure *v1alpha1.Finding
	m.pause = 0
	for _, card := range concerned(s, repair) {
		if failed := m.FaultStore.EndRepair(&card.GPU, repair, why); card.PCIAddress == repair.GPU {
			if failure = failed; failed == nil && card.HasProblem(v1alpha1.ReasonCUDACheckFailed) {
				failure = findings.New(v1alpha1.ReasonRepairFailed, "After %s the CUDA check fails: %s", repair.Purpose, card.Problem.Evidence)
			}
		}
	}
	return m.Maintenance.End(failure)
}
