package driver

import (
	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/agent/maintenance"
	"github.com/gpuwright/gpuwright/internal/model/findings"
	"github.com/gpuwright/gpuwright/internal/node/manageddriver"
)

// wanted returns the driver that the node should have now, or nil: the current one, until a maintenance brings the target.
func (t *step) wanted() *v1alpha1.DriverBuild {
	spec, current := &t.spec.Driver, t.state.Current
	switch {
	case spec.Mode == v1alpha1.DriverModeHost:
		return nil
	case spec.Target != nil && (!t.changeDue() || t.maintenance.Working(spec.Change)):
		return spec.Target
	case current == nil:
		return nil
	case spec.Fallback != nil && spec.Fallback.ID() == current.ID():
		return spec.Fallback
	case spec.Target != nil && !t.cached(current) && (t.state.Load == nil || t.state.Load.Choice.ID() != current.ID()):
		return spec.Target // there is no way back, and nothing to disrupt
	}
	return &v1alpha1.DriverBuild{DriverChoice: *current}
}

func (t *step) changeDue() bool {
	target, current := t.spec.Driver.Target, t.state.Current
	return target != nil && current != nil && target.ID() != current.ID()
}

func (t *step) advanceMaintenance() error {
	spec := &t.spec.Driver
	if !t.changeDue() {
		if t.maintenance.Working(spec.Change) {
			return t.maintenance.End(nil)
		}
		return t.maintenance.Advance(nil, nil, t.now)
	}
	request := &maintenance.Request{
		ID: spec.Change, Purpose: "the change to driver " + spec.Target.Version,
		Prepared: t.cached(&spec.Target.DriverChoice), Busy: t.users, WorkingGPUs: t.workingGPUs(),
	}
	if spec.Target.Version == t.state.Current.Version {
		request.Purpose = "the reload of driver " + spec.Target.Version + " with other settings"
	}
	// The image is pulled before any job is disturbed.
	needsPod := !request.Prepared
	if needsPod {
		request.Obstacle = t.refusal(spec.Target)
		request.Prepared = request.Obstacle == nil && t.runnable(spec.Target) && manageddriver.GateOf(t.root, spec.Target.Pod).Waiting()
	}
	if obstacle := t.noCardToProve(); obstacle != nil && !t.maintenance.Working(spec.Change) {
		request.Prepared, request.Obstacle = false, obstacle
	}
	err := t.maintenance.Advance(request, t.spec.Maintenance, t.now)
	report := t.maintenance.Report()
	if needsPod && request.Obstacle == nil && t.runnable(spec.Target) && !report.In(v1alpha1.MaintenanceFailed) {
		t.pods = appendOnce(t.pods, spec.Target.Pod)
	}
	if report.In(v1alpha1.MaintenanceDraining) && report.Problem != nil {
		t.Soon = busyPoll // no event tells of a process that lets go
	}
	return err
}

// noCardToProve says why no driver would find a card, so that such a node cannot halt a rollout by failing.
func (t *step) noCardToProve() (why *v1alpha1.Finding) {
	for i := range t.survey.Cards {
		why = findings.OfGPU(&t.survey.Cards[i].GPU)
		if why == nil || why.Reason != v1alpha1.ReasonHeldByOtherDriver && why.Reason != v1alpha1.ReasonGPULost {
			return nil
		}
	}
	return why
}

// changing reports whether the load is the target of a maintenance at work.
func (t *step) changing() bool {
	return t.maintenance.Working(t.spec.Driver.Change) && t.state.Load.Choice.ID() == t.spec.Driver.Target.ID()
}
