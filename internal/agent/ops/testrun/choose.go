package testrun

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/agent/engine"
	"github.com/gpuwright/gpuwright/internal/base/text"
	"github.com/gpuwright/gpuwright/internal/model/acceptance"
	"github.com/gpuwright/gpuwright/internal/model/device"
	"github.com/gpuwright/gpuwright/internal/model/operation"
	"github.com/gpuwright/gpuwright/internal/node/probe"
)

// Apply chooses cards, and starts their test once they are out of service.
func (m *Manager) Apply(ctx context.Context, pass *engine.Pass) error {
	if !pass.Facts.Examined {
		m.abort()
		return nil
	}
	// Each change to a card's test needs a new plan.
	if pass.Again = m.callOff(pass) || m.takeOrder(ctx, pass) || m.chooseForPolicy(pass); pass.Again {
		return m.Save()
	}
	return m.start(ctx, pass)
}

// obstacle says why a card cannot be tested now, or is nil. A card that is faulty has failed without a test.
func obstacle(pass *engine.Pass, d *device.Device, thorough bool) *v1alpha1.GPUTest {
	skipped := func(format string, args ...any) *v1alpha1.GPUTest {
		return &v1alpha1.GPUTest{Result: v1alpha1.TestSkipped, Message: fmt.Sprintf(format, args...)}
	}
	card := &pass.Survey.Cards[d.Index]
	problem := card.Problem
	if fault, faulty := pass.Facts.Faults[d.Key()]; faulty && (fault.Finding.Reason != v1alpha1.ReasonTestFailed || !thorough) {
		problem = &fault.Finding
	}
	switch {
	case d.Rule.Hidden:
		return skipped("A policy hides it")
	case d.ForVMs:
		return skipped("It is for virtual machines")
	case pass.Plan.Blocker != nil:
		return skipped("The node is not ready: %s", pass.Plan.Blocker.Evidence)
	case problem != nil && problem.Reason != v1alpha1.ReasonWaitingForGPU && problem.Reason != v1alpha1.ReasonHeldByOtherDriver:
		return &v1alpha1.GPUTest{Result: v1alpha1.TestFailed, Message: "It is out of service. " + problem.Evidence}
	case problem != nil:
		return skipped("%s", problem.Evidence)
	case !d.Answered || !pass.Plan.Node().MaySetUpDevices() || isWithheld(pass, d):
		return skipped("A maintenance has it")
	case len(d.Holdings) > 0:
		return skipped("It is in use by %s", text.Some(d.Holdings.Names()))
	case thorough && d.MIGMode, d.Unprovable:
		return skipped("MIG is on")
	case !thorough && (card.Probed.Exclusive || d.HasMPSDaemon):
		return skipped("It is in exclusive mode, where only a thorough test can keep pods off it")
	}
	return nil
}

// isWithheld is true of a card that another kind of operation has.
func isWithheld(pass *engine.Pass, d *device.Device) bool {
	for kind, op := range pass.Plan.Input.Operations {
		if op.Withholds() || kind != operation.ScheduledTest && op.In(v1alpha1.MaintenanceDraining) && slices.Contains(op.Indices, d.Index) {
			return true
		}
	}
	return false
}

// whyNotFree also counts the processes on a card, which during a test are our own. An MPS server ends once its card is withheld.
func whyNotFree(pass *engine.Pass, d *device.Device, thorough bool) *v1alpha1.GPUTest {
	if found := obstacle(pass, d, thorough); found != nil || len(d.Processes) == 0 || d.HasMPSDaemon {
		return found
	}
	return &v1alpha1.GPUTest{Result: v1alpha1.TestSkipped, Message: "It is in use by " + text.Some(d.Processes)}
}

// callOff ends the tests that are no longer wanted or possible, and reports whether there were any.
func (m *Manager) callOff(pass *engine.Pass) (changed bool) {
	for i := range pass.Plan.Devices {
		d := &pass.Plan.Devices[i]
		r := m.recordOf(d.UUID)
		if !r.Test.Is(v1alpha1.TestRunning) {
			continue
		}
		wanted := r.Due != "" || m.Maintenance.Working(m.state.Scheduled) && pass.Spec.Health.Test.Schedule != ""
		if r.Test.Order != "" {
			wanted = pass.Spec.Test != nil && pass.Spec.Test.ID == r.Test.Order
		}
		why := whyNotFree(pass, d, true)
		if m.running.has(d.UUID) {
			// A card that breaks under the test fails that, and the others go on.
			if why = obstacle(pass, d, true); why.Is(v1alpha1.TestFailed) || d.HasProblem(v1alpha1.ReasonWaitingForGPU) {
				why = nil
			}
		} else if len(d.Holdings) == 0 && (pass.Facts.Unsettled() || r.Starts > 0 && why.Is(v1alpha1.TestSkipped) && len(d.Processes) > 0) {
			why = nil // the node is starting, or the last try's process is ending
		}
		if !wanted {
			why = &v1alpha1.GPUTest{Result: v1alpha1.TestSkipped, Message: "The test was called off"}
		}
		if why != nil {
			if m.running.has(d.UUID) {
				m.abort()
			}
			m.end(r, why.Result, why.Message)
			changed = true
		}
	}
	return changed
}

// IsNew reports whether there is an order whose cards have yet to be chosen.
func (m *Manager) IsNew(order *v1alpha1.TestOrder) bool {
	return order != nil && order.ID != m.state.Order
}

// takeOrder decides about each card once, in the pause that a thorough order brings about. A card that is freed later may be promised to a pod.
func (m *Manager) takeOrder(ctx context.Context, pass *engine.Pass) (changed bool) {
	order := pass.Spec.Test
	if !m.IsNew(order) {
		return false
	}
	m.state.Order = order.ID
	var free []*device.Device
	for i := range pass.Plan.Devices {
		d := &pass.Plan.Devices[i]
		r := m.recordOf(d.UUID)
		test := whyNotFree(pass, d, order.Thorough())
		switch {
		case r.Test.Is(v1alpha1.TestRunning) && order.Thorough(): // the policy's test serves the order too
			r.Test = r.Test.DeepCopy()
			r.Test.Order = order.ID
		case r.Test.Is(v1alpha1.TestRunning):
		case test == nil && !order.Thorough():
			free = append(free, d)
		default:
			test = cmp.Or(test, &v1alpha1.GPUTest{Result: v1alpha1.TestRunning})
			test.Order, test.Thorough = order.ID, order.Thorough()
			m.set(r, *test)
		}
	}
	m.roundTrips(ctx, free)
	return true
}

// roundTrips is the quick test. Wrong data condemns a card. Any other failure is left to the CUDA check, which withdraws it while that lasts.
func (m *Manager) roundTrips(ctx context.Context, devices []*device.Device) {
	errs := make([]error, len(devices))
	var group sync.WaitGroup
	for i, d := range devices {
		group.Go(func() { errs[i] = m.Tester.CheckCUDA(ctx, d.CUDADevice(), d.PCIAddress) })
	}
	if group.Wait(); ctx.Err() != nil {
		m.state.Order = "" // for the next agent
		return
	}
	for i, d := range devices {
		r, test := m.recordOf(d.UUID), v1alpha1.GPUTest{Order: m.state.Order, Result: v1alpha1.TestPassed, Message: "A CUDA round trip works"}
		failure, known := errors.AsType[*probe.Failure](errs[i])
		if errs[i] != nil {
			test.Result, test.Message = v1alpha1.TestFailed, "A CUDA round trip fails: "+errs[i].Error()
		}
		allAlike := errs[i] != nil && len(devices) > 1 && !slices.Contains(errs, nil)
		if allAlike {
			test.Result, test.Message = v1alpha1.TestInconclusive, test.Message+". "+acceptance.AllAlike
		}
		if m.set(r, test); known && failure.Corrupt && !allAlike {
			m.FaultStore.NoteTest(&d.GPU, r.Test)
		} else if errs[i] != nil {
			m.Doubt(d.UUID)
		}
	}
}

// chooseForPolicy picks the free cards that are due, and those of a scheduled test whose work has begun.
func (m *Manager) chooseForPolicy(pass *engine.Pass) (changed bool) {
	var scheduled []int32
	if op := m.Maintenance.Report(); op.In(v1alpha1.MaintenanceWorking) && op.ID != m.state.Scheduled {
		m.state.Scheduled, scheduled, changed = op.ID, op.Indices, true
	}
	for i := range pass.Plan.Devices {
		d := &pass.Plan.Devices[i]
		r := m.recordOf(d.UUID)
		// A card that has failed a test, or that an admin has withdrawn, is tested again only on an order.
		free := whyNotFree(pass, d, true) == nil && d.Operable() && !r.Test.Is(v1alpha1.TestRunning)
		if r.idleSince = cmp.Or(r.idleSince, m.Now()); !free {
			r.idleSince = time.Time{}
			changed = changed || d.TestScheduled
		}
		if free && (r.Due != "" || slices.Contains(scheduled, d.Index)) {
			m.set(r, v1alpha1.GPUTest{Thorough: true, Result: v1alpha1.TestRunning})
			changed = true
		} else if r.Due != "" && d.Hold == v1alpha1.HoldTesting && !r.Test.Is(v1alpha1.TestRunning) {
			pass.Soon = min(cmp.Or(pass.Soon, poll), poll) // no event tells that a pod has let go
		}
	}
	return changed
}
