package settings

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"time"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/agent/holding"
	"github.com/gpuwright/gpuwright/internal/base/text"
	"github.com/gpuwright/gpuwright/internal/model/findings"
	"github.com/gpuwright/gpuwright/internal/model/mig"
	"github.com/gpuwright/gpuwright/internal/node/inventory"
	"github.com/gpuwright/gpuwright/internal/node/probe"
)

const (
	firstRetry = 2 * time.Second
	lastRetry  = 30 * time.Second
)

// attempts are this process's at one card's layout. After a kill they are simply made again.
type attempts struct {
	running chan error
	goal    mig.Layout
	// failure is the last one's, if the card still has not that layout.
	failure *v1alpha1.Finding
	pause   time.Duration
	next    time.Time
}

// ExcludeBusyGPUs keeps a survey from opening the cards that are being changed.
func (m *Manager) ExcludeBusyGPUs(s *inventory.Survey) {
	for i := range s.Cards {
		found := &s.Cards[i]
		c := m.cards[found.UUID]
		if c == nil || c.running == nil {
			continue
		}
		select {
		case err := <-c.running:
			c.running, c.pause = nil, min(max(2*c.pause, firstRetry), lastRetry)
			c.next, c.failure = m.Now().Add(c.pause), findings.New(v1alpha1.ReasonMIGChangeFailed, "The driver has taken %s, and the card does not show that", c.goal)
			if err != nil {
				c.failure = inventory.Explain(err, v1alpha1.ReasonMIGChangeFailed)
			}
		default:
			found.Problem = cmp.Or(found.Problem, changing(c.goal))
		}
	}
}

// Running counts the changes whose end ExcludeBusyGPUs has yet to see.
func (m *Manager) Running() (count int) {
	for _, c := range m.cards {
		if c.running != nil {
			count++
		}
	}
	return count
}

func changing(to mig.Layout) *v1alpha1.Finding {
	return findings.New(v1alpha1.ReasonChangingMIG, "The card is being changed to %s", to)
}

// Step begins what can be begun, given the cards as the fault store has marked them.
// A card that is in service, or has a user, changes only in a maintenance. Any other has nothing to lose, and does not wait.
func (m *Manager) Step(ctx context.Context, s *inventory.Survey, gpus []v1alpha1.GPU, held holding.Holdings, grant *v1alpha1.MaintenanceGrant) error {
	var differing, due []*inventory.Card
	for i := range s.Cards {
		found := &s.Cards[i]
		if c := m.cards[found.UUID]; c != nil && c.target != nil && changeable(&gpus[i]) {
			if differing = append(differing, found); c.intact || c.running == nil && users(found, held) != nil {
				due = append(due, found)
			}
		}
	}
	if err := m.conclude(gpus, grant); err != nil {
		return err
	}
	// A failure stands while there is nothing else to ask for, and keeps other nodes from the same.
	if change := m.Maintenance.Report(); !change.In(v1alpha1.MaintenanceWorking) && (len(due) > 0 || !change.In(v1alpha1.MaintenanceFailed)) {
		if err := m.Maintenance.Advance(m.request(due, held), grant, m.Now()); err != nil {
			return err
		}
	}
	for _, found := range differing {
		c, r := m.cards[found.UUID], m.Records[found.UUID]
		if m.covers(found.Index, v1alpha1.MaintenanceWorking) {
			r.Changing, c.intact = true, false
		}
		if c.intact || c.running != nil || found.Probed == nil || users(found, held) != nil || m.Watch.Holds(found.PCIAddress) {
			continue
		}
		if err := m.begin(ctx, found); err != nil {
			return err
		}
	}
	return nil
}

// changeable is false for a card that is hidden, withdrawn or has a problem of another kind.
func changeable(gpu *v1alpha1.GPU) bool {
	return gpu.State == v1alpha1.GPUHealthy || gpu.State == v1alpha1.GPUUnhealthy && gpu.Fault == nil &&
		(gpu.HasProblem(v1alpha1.ReasonMIGEnabled) || gpu.HasProblem(v1alpha1.ReasonChangingMIG))
}

// users says who would lose a card.
func users(found *inventory.Card, held holding.Holdings) *v1alpha1.Finding {
	names := held.Of(&found.GPU).Names()
	if found.Probed != nil && len(names) == 0 {
		for _, process := range found.Probed.Processes {
			names = append(names, fmt.Sprint("process ", process.PID))
		}
	}
	if len(names) == 0 {
		return nil
	}
	return findings.New(v1alpha1.ReasonWaitingForPods, "GPU %d is held by %s", found.Index, text.Some(names))
}

// begin puts back the layout that a reboot or a reset has taken, and otherwise goes for the wanted one.
func (m *Manager) begin(ctx context.Context, found *inventory.Card) error {
	c, r := m.cards[found.UUID], m.Records[found.UUID]
	goal := *c.target
	if r.Changing = r.Changing || r.Layout == nil || c.failure != nil; !r.Changing {
		goal = *r.Layout
	}
	if !goal.Equal(c.goal) {
		c.attempts = attempts{}
	}
	if m.Now().Before(c.next) {
		return nil
	}
	instances, err := found.Probed.MIGProfiles.Place(goal)
	if err != nil { // under this driver the earlier layout is no longer to be had
		r.Changing = true
		return nil
	}
	if err := m.Save(); err != nil {
		return err
	}
	slog.Info("changing a MIG layout", "gpu", found.PCIAddress, "to", goal)
	done, address := make(chan error, 1), found.PCIAddress
	c.running, c.goal = done, goal
	// A change of mode can take half a minute, for which the other cards must not wait.
	go func() {
		m.Watch.AwaitExits()
		done <- m.Changer.Split(ctx, address, probe.Split{Enabled: goal.Enabled, Instances: instances})
		m.Finished()
	}()
	return nil
}
