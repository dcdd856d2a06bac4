package settings

import (
	"cmp"
	"slices"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/agent/engine"
	"github.com/gpuwright/gpuwright/internal/base/text"
	"github.com/gpuwright/gpuwright/internal/model/facts"
	"github.com/gpuwright/gpuwright/internal/model/findings"
	"github.com/gpuwright/gpuwright/internal/model/mig"
	"github.com/gpuwright/gpuwright/internal/model/operation"
)

// Users names who would lose one of the cards.
func (m *Manager) Users(pass *engine.Pass, request *operation.Request, counts engine.Counts) *v1alpha1.Finding {
	for _, index := range request.Indices {
		names := counts.OnCard(m.Root, &pass.Survey.Cards[index])
		if pods := pass.Plan.Devices[index].Holdings.Names(); counts.Pods && len(pods) > 0 {
			names = pods
		}
		if len(names) > 0 {
			return findings.New(v1alpha1.ReasonWaitingForPods, "GPU %d is held by %s", index, text.Some(names))
		}
	}
	return nil
}

// Verify judges a change that is at work or has failed. It is done once its cards work and have their layouts.
func (m *Manager) Verify(pass *engine.Pass) error {
	change := m.Maintenance.Report()
	if !change.In(v1alpha1.MaintenanceWorking, v1alpha1.MaintenanceFailed) {
		return nil
	}
	if !pass.Plan.Node().MaySetUpDevices() {
		return m.interrupt(pass, change)
	}
	var layouts []mig.Layout
	var failure *v1alpha1.Finding
	finished, known := true, true
	for i := range pass.Plan.Devices {
		d := &pass.Plan.Devices[i]
		if !slices.Contains(change.Indices, d.Index) {
			continue
		}
		layouts, known = append(layouts, d.Layout), known && d.Hardware != nil
		switch {
		case d.State == v1alpha1.GPUHidden || d.State == v1alpha1.GPUWithdrawn:
		case d.HasProblem(v1alpha1.ReasonWaitingForGPU):
			finished = false
		case !d.Operable():
			finished, failure = false, cmp.Or(failure, findings.OfGPU(&d.GPU))
		case d.NeedsSplit:
			finished, failure = false, cmp.Or(failure, findings.OfGPU(&v1alpha1.GPU{Index: d.Index, PCIAddress: d.PCIAddress, Problem: d.SplitFailure}))
		}
	}
	// The cards follow an edit of the policy, so what they prove, or fail at, is the new layout.
	if known && (finished || change.In(v1alpha1.MaintenanceFailed)) {
		if err := m.Maintenance.Rename(operation.MIGChangeID(change.Indices, layouts)); err != nil {
			return err
		}
	}
	if finished || failure != nil && change.In(v1alpha1.MaintenanceWorking) {
		return m.Maintenance.End(failure)
	}
	return nil
}

// interrupt fails a change at work that has met a blocker which will not pass by itself, so that the node gives up its place in the budget.
// The change is finished, and counts as done, once the blocker has gone.
func (m *Manager) interrupt(pass *engine.Pass, change *v1alpha1.Maintenance) error {
	blocker := pass.Plan.Blocker
	if !pass.Facts.Examined || blocker == nil || findings.StateOf(blocker.Reason) != findings.Failed || !change.In(v1alpha1.MaintenanceWorking) ||
		slices.ContainsFunc(pass.Facts.Devices, func(d facts.Device) bool { return d.Splitting }) {
		return nil
	}
	return m.Maintenance.End(blocker)
}
