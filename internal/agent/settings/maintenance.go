package settings

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/agent/holding"
	"github.com/gpuwright/gpuwright/internal/agent/maintenance"
	"github.com/gpuwright/gpuwright/internal/base/text"
	"github.com/gpuwright/gpuwright/internal/model/findings"
	"github.com/gpuwright/gpuwright/internal/model/mig"
	"github.com/gpuwright/gpuwright/internal/node/inventory"
)

// covers reports whether the maintenance is about a card, and in one of these phases.
func (m *Manager) covers(index int32, phases ...v1alpha1.MaintenancePhase) bool {
	change := m.Maintenance.Report()
	return change.In(phases...) && slices.Contains(change.Indices, index)
}

// conclude judges a change that is at work or has failed. It is done once its cards work and have their layouts.
func (m *Manager) conclude(gpus []v1alpha1.GPU, grant *v1alpha1.MaintenanceGrant) error {
	change := m.Maintenance.Report()
	if !change.In(v1alpha1.MaintenanceWorking, v1alpha1.MaintenanceFailed) {
		return nil
	}
	var layouts []mig.Layout
	var failure *v1alpha1.Finding
	finished, known := true, true
	for i := range gpus {
		gpu := &gpus[i]
		if !slices.Contains(change.Indices, gpu.Index) {
			continue
		}
		c := m.cardOf(gpu.UUID)
		layouts, known = append(layouts, c.wanted), known && c.probed != nil
		switch {
		case gpu.State == v1alpha1.GPUHidden || gpu.State == v1alpha1.GPUWithdrawn:
		case gpu.HasProblem(v1alpha1.ReasonWaitingForGPU):
			finished = false
		case !changeable(gpu):
			finished, failure = false, cmp.Or(failure, findings.OfGPU(gpu))
		case c.target != nil:
			finished, failure = false, cmp.Or(failure, findings.OfGPU(&v1alpha1.GPU{Index: gpu.Index, PCIAddress: gpu.PCIAddress, Problem: c.failure}))
		}
	}
	// The cards follow an edit of the policy, so what they prove, or fail at, is the new layout.
	if id := changeID(change.Indices, layouts); known && (finished || change.In(v1alpha1.MaintenanceFailed)) {
		if err := m.Maintenance.Rename(id); err != nil {
			return err
		}
	}
	switch {
	case finished:
		return m.Maintenance.End(nil)
	case change.In(v1alpha1.MaintenanceFailed):
		return nil
	case failure != nil:
		return m.Maintenance.End(failure)
	}
	return m.Maintenance.Advance(&maintenance.Request{ID: change.ID}, grant, m.Now())
}

// Interrupt fails a change at work that has met a blocker which will not pass by itself, so that the node gives up its place in the budget.
// The change is finished, and counts as done, once the blocker has gone.
func (m *Manager) Interrupt(blocker *v1alpha1.Finding) error {
	if !m.Maintenance.Report().In(v1alpha1.MaintenanceWorking) || m.Running() > 0 || findings.StateOf(blocker.Reason) != findings.Failed {
		return nil
	}
	return m.Maintenance.End(blocker)
}

// changeID is the same on all nodes that give the same cards the same layouts.
func changeID(indices []int32, layouts []mig.Layout) string {
	return v1alpha1.Fingerprint(indices, layouts)
}

func (m *Manager) request(due []*inventory.Card, held holding.Holdings) *maintenance.Request {
	if len(due) == 0 {
		return nil
	}
	request := &maintenance.Request{Prepared: true}
	var targets []mig.Layout
	var names []string
	var holders holding.Holdings
	var busy *v1alpha1.Finding
	for _, found := range due {
		request.Indices, targets, names = append(request.Indices, found.Index), append(targets, m.cards[found.UUID].wanted), append(names, fmt.Sprint(found.Index))
		holders, busy = append(holders, held.Of(&found.GPU)...), cmp.Or(busy, users(found, held))
	}
	request.ID, request.Purpose = changeID(request.Indices, targets), "the MIG change on GPU "+text.Some(names)
	request.Pods, request.Busy = holders.Pods(), func() *v1alpha1.Finding { return busy }
	return request
}
