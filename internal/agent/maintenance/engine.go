// Package maintenance is the agent's half of the one way to do anything disruptive: ask, withhold the GPUs
// once the controller grants it, act once they are drained, and report how it went.
package maintenance

import (
	"errors"
	"time"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/model/operation"
	"github.com/gpuwright/gpuwright/internal/node/host"
)

// Engine has the tracker of each kind of operation. A node has one grant, so no two are ever at work together.
type Engine map[*operation.Kind]*Tracker

// OpenEngine reads what an earlier agent left, and returns each file's error. With host.ErrDamagedState the engine works all the same.
func OpenEngine(root host.Root) (Engine, []error) {
	engine, errs := Engine{}, make([]error, len(operation.Kinds))
	for i, kind := range operation.Kinds {
		engine[kind], errs[i] = Open(root, kind)
	}
	return engine, errs
}

// FinishPass looks after the operations whose own code could take no step in this pass, so that none holds its place
// in the budget for good. Work runs out of time as usual. On a blocked node a request is dropped, before anything is evicted for it.
func (e Engine) FinishPass(blocked bool, now time.Time) (err error) {
	for _, t := range e {
		switch {
		case t.stepped:
		case t.record.In(v1alpha1.MaintenanceWorking):
			err = errors.Join(err, t.Advance(&Request{ID: t.record.ID}, nil, now))
		case blocked && t.record.Pending():
			err = errors.Join(err, t.Advance(nil, nil, now))
		}
		t.stepped = false
	}
	return err
}

// Describe puts the latest operation of each kind in a report.
func (e Engine) Describe(report *v1alpha1.Report) {
	for kind, t := range e {
		*kind.Field(report) = t.Report()
	}
}

// Forget drops the records without writing, for an uninstall.
func (e Engine) Forget() {
	for _, t := range e {
		t.record = record{}
	}
}
