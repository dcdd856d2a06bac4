package engine

import (
	"reflect"
	"time"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/model/findings"
	"github.com/gpuwright/gpuwright/internal/model/operation"
	"github.com/gpuwright/gpuwright/internal/node/host"
)

const (
	stateFormat = 1

	// workTimeout keeps a node from holding its place in the budget for ever.
	workTimeout = 45 * time.Minute
	// shortestRound gives the kubelet time to forget the pods that have gone.
	shortestRound = 30 * time.Second
	// maxBoots lets the work resume after a power cut, and ends it if it is what brings the node down.
	maxBoots = 3
)

type record struct {
	v1alpha1.Maintenance
	// The rest is set when the work begins.
	WorkingGPUs int       `json:"workingGPUs,omitempty"`
	BootID      string    `json:"bootID,omitempty"`
	Boots       int       `json:"boots,omitempty"`
	Since       time.Time `json:"since,omitzero"`
}

// Tracker remembers the node's latest maintenance of one kind.
type Tracker struct {
	file   string
	root   host.Root
	record record
}

// openTracker also returns a tracker that works with host.ErrDamagedState.
func openTracker(root host.Root, kind *operation.Kind) (*Tracker, error) {
	var saved record
	if err := root.LoadState(kind.StateFile, stateFormat, &saved); err != nil {
		return &Tracker{file: kind.StateFile, root: root}, err
	}
	return &Tracker{file: kind.StateFile, root: root, record: saved}, nil
}

// drop forgets an operation that is no longer wanted. One that is done stays, as the proof that other nodes wait for.
func (t *Tracker) drop() error {
	if t.record.In(v1alpha1.MaintenanceDone) {
		return nil
	}
	return t.save(record{})
}

// approach takes the next step toward a request's work, in place of any other operation of the kind.
func (t *Tracker) approach(request *operation.Request, pass *Pass, users func(drained bool) *v1alpha1.Finding) error {
	last, grant, now := &t.record, pass.Spec.Maintenance, pass.Now
	if last.ID == request.ID && last.In(v1alpha1.MaintenanceWorking, v1alpha1.MaintenanceFailed) {
		return nil
	}
	next := record{Maintenance: request.Maintenance}
	withheld := last.ID == request.ID && last.SparesPods == request.SparesPods && last.In(v1alpha1.MaintenanceDraining)
	// No pod is evicted while something that stays would keep the work from beginning.
	if !request.Preparing && !withheld {
		next.Problem = users(false)
	}
	switch {
	case request.Preparing || next.Problem != nil:
		next.Phase = v1alpha1.MaintenancePreparing
	case !grant.Allows(request.ID):
		next.Phase = v1alpha1.MaintenanceRequested
	case !withheld:
		next.Phase, next.Round = v1alpha1.MaintenanceDraining, now.UnixMilli()
	case grant.DrainedRound != last.Round:
		next.Phase, next.Round = v1alpha1.MaintenanceDraining, last.Round
	case len(request.Pods) > 0 && now.Sub(time.UnixMilli(last.Round)) > shortestRound: // one was admitted as the round began
		next.Phase, next.Round = v1alpha1.MaintenanceDraining, now.UnixMilli()
	default:
		if next.Phase, next.Round, next.Problem = v1alpha1.MaintenanceDraining, last.Round, users(true); next.Problem == nil {
			next.Phase, next.WorkingGPUs = v1alpha1.MaintenanceWorking, pass.Survey.WorkingGPUs()
			next.BootID, next.Boots, next.Since = t.root.BootID(), 1, now
		}
	}
	return t.save(next)
}

func (t *Tracker) expire(now time.Time) error {
	next := t.record
	if !next.In(v1alpha1.MaintenanceWorking) {
		return nil
	}
	if bootID := t.root.BootID(); next.BootID != bootID {
		next.BootID, next.Boots, next.Since = bootID, next.Boots+1, now
	}
	if next.Boots > maxBoots {
		next.Phase, next.Problem = v1alpha1.MaintenanceFailed, findings.New(v1alpha1.ReasonMaintenanceFailed, "The node went down %d times during it", maxBoots)
	} else if now.Sub(next.Since) > workTimeout {
		next.Phase, next.Problem = v1alpha1.MaintenanceFailed, findings.New(v1alpha1.ReasonMaintenanceFailed, "It did not finish in %.0f minutes", workTimeout.Minutes())
	}
	return t.save(next)
}

// End reports the result of the work: a failure, or nil.
func (t *Tracker) End(failure *v1alpha1.Finding) error {
	next := t.record
	if next.Phase, next.Problem = v1alpha1.MaintenanceDone, failure; failure != nil {
		next.Phase = v1alpha1.MaintenanceFailed
	}
	return t.save(next)
}

// Rename is for work whose aim has changed on the way.
func (t *Tracker) Rename(id string) error {
	next := t.record
	next.ID = id
	return t.save(next)
}

func (t *Tracker) save(next record) error {
	if reflect.DeepEqual(next, t.record) {
		return nil
	}
	if err := t.root.SaveState(t.file, stateFormat, next); err != nil {
		return err
	}
	t.record = next
	return nil
}

// Working reports whether the maintenance with this ID may disrupt the node now.
func (t *Tracker) Working(id string) bool {
	return t.record.ID == id && t.record.In(v1alpha1.MaintenanceWorking)
}

// Expired reports whether the work has failed by running out of time or of boots, and its kind has yet to say more.
func (t *Tracker) Expired() bool {
	return t.record.In(v1alpha1.MaintenanceFailed) && t.record.Problem != nil && t.record.Problem.Reason == v1alpha1.ReasonMaintenanceFailed
}

// Rebooted reports whether the node has started again since the work began.
func (t *Tracker) Rebooted() bool { return t.record.Boots > 1 }

// WorkingGPUs is how many GPUs worked when the work began.
func (t *Tracker) WorkingGPUs() int { return t.record.WorkingGPUs }

// Report returns the latest maintenance, or nil.
func (t *Tracker) Report() *v1alpha1.Maintenance {
	if t.record.ID == "" {
		return nil
	}
	return t.record.DeepCopy()
}
