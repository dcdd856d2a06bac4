// Package engine is the agent's half of the one way to do anything disruptive: request it, withhold the GPUs once
// the controller grants it, act once they are drained, and report how it went. It owns the phases and deadlines of every kind of operation.
package engine

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/model/facts"
	"github.com/gpuwright/gpuwright/internal/model/operation"
	"github.com/gpuwright/gpuwright/internal/model/plan"
	"github.com/gpuwright/gpuwright/internal/node/host"
	"github.com/gpuwright/gpuwright/internal/node/inventory"
)

// usersPoll is for a process that holds a GPU, since no event tells when it lets go.
const usersPoll = 5 * time.Second

// Steps is what one kind of operation does on the host. A pass calls the methods in this order. Each can be run twice, and killed at any point.
type Steps interface {
	// MarkBusy keeps the probe away from the cards that the work has.
	MarkBusy(s *inventory.Survey)
	// Observe adds the kind's own facts, on a node whose GPUs have been examined.
	Observe(ctx context.Context, pass *Pass)
	// Verify ends work that has succeeded or failed.
	Verify(pass *Pass) error
	// Prepare does what can be done with the GPUs in service, and may mark the request as still preparing.
	Prepare(ctx context.Context, pass *Pass, request *operation.Request)
	// Users names what would keep the work from beginning. Before the drain, only what would outlive that counts.
	Users(pass *Pass, request *operation.Request, counts Counts) *v1alpha1.Finding
	// Apply takes the next step of work that has begun or is being rolled back, and of what needs no grant.
	Apply(ctx context.Context, pass *Pass) error
	// Describe adds the kind's own status to a report.
	Describe(report *v1alpha1.Report)
}

// Pass is what the steps of one pass go by, and what they tell the agent's loop.
type Pass struct {
	Survey *inventory.Survey
	Spec   *v1alpha1.GPUNodeSpec
	Facts  facts.Node
	// Plan is nil during Observe.
	Plan *plan.Plan
	Now  time.Time

	// Again is true if the survey or the plan is out of date.
	Again bool
	// Soon is when to look again, if that is sooner than usual.
	Soon time.Duration
}

// Engine belongs to the agent's loop. A node has one grant, so no two operations are ever at work together.
type Engine struct {
	root     host.Root
	trackers map[*operation.Kind]*Tracker
	steps    map[*operation.Kind]Steps
}

// Open reads what an earlier agent left, and returns each file's error. With host.ErrDamagedState the engine works all the same.
func Open(root host.Root) (*Engine, []error) {
	e := &Engine{root: root, trackers: map[*operation.Kind]*Tracker{}, steps: map[*operation.Kind]Steps{}}
	errs := make([]error, len(operation.Kinds))
	for i, kind := range operation.Kinds {
		e.trackers[kind], errs[i] = openTracker(root, kind)
		e.steps[kind] = NoSteps{}
	}
	return e, errs
}

// Register gives a kind its steps.
func (e *Engine) Register(kind *operation.Kind, steps Steps) { e.steps[kind] = steps }

// Tracker returns a kind's record, through which its steps end their work.
func (e *Engine) Tracker(kind *operation.Kind) *Tracker { return e.trackers[kind] }

// Expire fails the work that has run out of time or of boots. It comes before any step, since a step may be what brings the node down.
func (e *Engine) Expire(now time.Time) (err error) {
	for _, t := range e.trackers {
		err = errors.Join(err, t.expire(now))
	}
	return err
}

// MarkBusy calls that step of every kind.
func (e *Engine) MarkBusy(s *inventory.Survey) {
	for _, kind := range operation.Kinds {
		e.steps[kind].MarkBusy(s)
	}
}

// Observe calls that step of every kind.
func (e *Engine) Observe(ctx context.Context, pass *Pass) {
	for _, kind := range operation.Kinds {
		e.steps[kind].Observe(ctx, pass)
	}
}

// Step takes each kind of operation as far as the plan and the grant allow. It stops when work begins or ends, since that calls for a new plan.
func (e *Engine) Step(ctx context.Context, pass *Pass) (err error) {
	for _, kind := range operation.Kinds {
		t, steps := e.trackers[kind], e.steps[kind]
		before := t.record.Phase
		for _, step := range []func() error{
			func() error { return steps.Verify(pass) },
			func() error { return e.advance(ctx, kind, pass) },
			func() error { return steps.Apply(ctx, pass) },
		} {
			if failure := step(); failure != nil { // nothing is done that has not been recorded
				pass.Again, err = false, errors.Join(err, failure)
				break
			}
			changed := t.record.Phase != before && t.record.In(v1alpha1.MaintenanceWorking, v1alpha1.MaintenanceDone, v1alpha1.MaintenanceFailed)
			if pass.Again = pass.Again || changed; pass.Again {
				return err
			}
		}
	}
	return err
}

func (e *Engine) advance(ctx context.Context, kind *operation.Kind, pass *Pass) error {
	t, steps, planned := e.trackers[kind], e.steps[kind], pass.Plan.Requests[kind]
	switch planned {
	case operation.Undecided:
		return nil
	case nil:
		return t.drop()
	}
	request := new(*planned)
	steps.Prepare(ctx, pass, request)
	users := func(drained bool) *v1alpha1.Finding {
		counts := Counts{Pods: true, Process: func(int) bool { return true }}
		if !drained {
			counts = Counts{Process: outlivesDrain(ctx, e.root, pass)}
		}
		found := steps.Users(pass, request, counts)
		if found != nil {
			pass.Soon = min(cmp.Or(pass.Soon, usersPoll), usersPoll)
		}
		return found
	}
	return t.approach(request, pass, users)
}

// Operations returns the latest of each kind, of which any may be nil.
func (e *Engine) Operations() map[*operation.Kind]*v1alpha1.Maintenance {
	operations := map[*operation.Kind]*v1alpha1.Maintenance{}
	for kind, t := range e.trackers {
		operations[kind] = t.Report()
	}
	return operations
}

// Describe calls that step of every kind.
func (e *Engine) Describe(report *v1alpha1.Report) {
	for _, kind := range operation.Kinds {
		e.steps[kind].Describe(report)
	}
}

// Forget drops the records without writing, for an uninstall.
func (e *Engine) Forget() {
	for _, t := range e.trackers {
		t.record = record{}
	}
}
