package agent

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/agent/maintenance"
	"github.com/gpuwright/gpuwright/internal/agent/ops/driver"
	"github.com/gpuwright/gpuwright/internal/model/findings"
	"github.com/gpuwright/gpuwright/internal/model/operation"
	"github.com/gpuwright/gpuwright/internal/node/inventory"
)

func (a *Agent) handover() *maintenance.Tracker { return a.operations[operation.Handover] }

// handoverBegun is also true of work that has run out of time, since NVIDIA's pods do not come back for that.
func (a *Agent) handoverBegun() bool {
	request := a.handover().Report()
	return request.In(v1alpha1.MaintenanceWorking, v1alpha1.MaintenanceFailed) && request.ID == a.state.Spec.Handover.Change
}

// giveWay blocks the node, and lets go of its GPUs, while NVIDIA's pods need that.
func (a *Agent) giveWay(ctx context.Context, s *inventory.Survey) (result driver.Result) {
	step, begun := a.state.Spec.Handover.Step, a.handoverBegun()
	releasing := step == v1alpha1.HandoverRelease && a.driver.Loaded()
	if step == "" || !begun && (releasing || step == v1alpha1.HandoverRetire) {
		return result
	}
	a.monitor.Stop()
	// A change of driver that was waiting must not keep its place in the budget.
	err := a.operations[operation.Driver].Advance(nil, nil, time.Now())
	switch {
	case step == v1alpha1.HandoverRetire:
		s.Blocker = findings.New(v1alpha1.ReasonRetiringNVIDIAPods, "Waiting for NVIDIA's toolkit and driver pods to stop")
	case releasing && err == nil:
		result, err = a.driver.Release(ctx, s)
	default:
		s.Blocker = findings.New(v1alpha1.ReasonLeftToNVIDIA, "gpuwright leaves the GPUs to NVIDIA's operator, whose device plugin is not up or whose driver is being replaced")
	}
	if err != nil {
		result.Again, s.Blocker = false, findings.New(v1alpha1.ReasonHostSetupFailed, "The agent cannot record its next step: %v", err)
	}
	return result
}

// stepHandover sees through the maintenance in which NVIDIA's driver and toolkit go, or that driver returns.
func (a *Agent) stepHandover(result *outcome, examined bool) {
	spec, s, begun := &a.state.Spec.Handover, result.survey, a.handoverBegun()
	request := &maintenance.Request{ID: spec.Change, Prepared: true, Busy: a.driver.Users, WorkingGPUs: driver.WorkingGPUs(s), Purpose: "the switch from NVIDIA's toolkit and driver"}
	if spec.Step == v1alpha1.HandoverRelease {
		request.Purpose = "the switch back to NVIDIA's driver"
	}
	var err error
	switch {
	case begun && spec.Step == v1alpha1.HandoverRelease && result.report.BlockedBy(v1alpha1.ReasonRivalPlugin):
		err = a.handover().End(nil)
	// NVIDIA's pods have gone, and nothing brings them back, so a failure ends when the node recovers.
	case begun && spec.Step == "" && examined && !awaitsDriver(s):
		err = a.handover().End(a.whyNotRetired(s))
	case begun, spec.Step == v1alpha1.HandoverRetire, spec.Step == v1alpha1.HandoverRelease && a.driver.Loaded():
		err = a.handover().Advance(request, a.state.Spec.Maintenance, time.Now())
	default:
		err = a.handover().Advance(nil, nil, time.Now())
	}
	// The controller stops NVIDIA's pods as soon as it hears of the work, so we let go first.
	result.again = !begun && a.handoverBegun()
	if a.handover().Report().In(v1alpha1.MaintenanceDraining) {
		result.driver.Soon = podPoll // no event tells of a process that lets go
	}
	// With an old spec, an agent that starts before the API server would take the node again. A node that we never served has none.
	if spec.Step != "" && !examined && a.state.examined() {
		err = errors.Join(err, a.state.save(a.Root))
	}
	if err != nil {
		slog.Warn("the handover was not recorded", "err", err)
		result.report.Warnings = append(result.report.Warnings, *findings.New(v1alpha1.ReasonHostSetupFailed, "The agent cannot record its next step: %v", err))
	}
}

func awaitsDriver(s *inventory.Survey) bool {
	return s.AwaitsCard() || s.Blocker != nil && findings.StateOf(s.Blocker.Reason) == findings.Waiting
}

func (a *Agent) whyNotRetired(s *inventory.Survey) *v1alpha1.Finding {
	if working, before := driver.WorkingGPUs(s), a.handover().WorkingGPUs(); working < before {
		return cmp.Or(s.Blocker, findings.New(v1alpha1.ReasonDriverFailed, "The driver drives %d of the %d cards that worked before", working, before))
	}
	return s.Blocker
}
