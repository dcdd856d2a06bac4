// Package handover lets go of a node's GPUs while NVIDIA's toolkit and driver pods are retired, or while that driver returns.
package handover

import (
	"cmp"
	"context"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/agent/engine"
	"github.com/gpuwright/gpuwright/internal/model/findings"
	"github.com/gpuwright/gpuwright/internal/model/operation"
	"github.com/gpuwright/gpuwright/internal/node/inventory"
)

// Driver is the node's driver.
type Driver interface {
	Users(*engine.Pass, *operation.Request, engine.Counts) *v1alpha1.Finding
	// Loaded reports whether the driver is gpuwright's, and Release unloads that.
	Loaded() bool
	Release(context.Context, *engine.Pass) error
}

// Manager is the steps of operation.Handover. The work is the controller's, which stops and starts NVIDIA's pods.
type Manager struct {
	engine.NoSteps
	Maintenance *engine.Tracker
	Driver      Driver
	// StopWatch closes the cards that the agent has open.
	StopWatch func()
}

// GiveWay blocks the node, and lets go of its GPUs, while NVIDIA's pods need that. It comes before the driver is asked anything.
func (m *Manager) GiveWay(ctx context.Context, pass *engine.Pass) {
	s, step := pass.Survey, pass.Spec.Handover.Step
	releasing := step == v1alpha1.HandoverRelease && m.Driver.Loaded()
	if step == "" || !operation.HandoverBegun(&pass.Spec.Handover, m.Maintenance.Report()) && (releasing || step == v1alpha1.HandoverRetire) {
		return
	}
	m.StopWatch()
	switch {
	case step == v1alpha1.HandoverRetire:
		s.Blocker = findings.New(v1alpha1.ReasonRetiringNVIDIAPods, "Waiting for NVIDIA's toolkit and driver pods to stop")
	case releasing:
		if err := m.Driver.Release(ctx, pass); err != nil {
			s.Blocker = findings.New(v1alpha1.ReasonHostSetupFailed, "The agent cannot record its next step: %v", err)
		}
	default:
		s.Blocker = findings.New(v1alpha1.ReasonLeftToNVIDIA, "gpuwright leaves the GPUs to NVIDIA's operator, whose device plugin is not up or whose driver is being replaced")
	}
}

// Users names what holds the driver that has to go.
func (m *Manager) Users(pass *engine.Pass, request *operation.Request, counts engine.Counts) *v1alpha1.Finding {
	return m.Driver.Users(pass, request, counts)
}

// Verify ends the work once the GPUs are served again, by either side.
func (m *Manager) Verify(pass *engine.Pass) error {
	switch spec, blocker := &pass.Spec.Handover, pass.Facts.Blocker; {
	case !operation.HandoverBegun(spec, m.Maintenance.Report()):
	case spec.Step == v1alpha1.HandoverRelease && blocker != nil && blocker.Reason == v1alpha1.ReasonRivalPlugin:
		return m.Maintenance.End(nil)
	// NVIDIA's pods have gone, and nothing brings them back, so a failure ends when the node recovers.
	case spec.Step == "" && pass.Facts.Examined && !pass.Facts.Unsettled():
		return m.Maintenance.End(m.whyNotRetired(pass.Survey))
	}
	return nil
}

func (m *Manager) whyNotRetired(s *inventory.Survey) *v1alpha1.Finding {
	if working, before := s.WorkingGPUs(), m.Maintenance.WorkingGPUs(); working < before {
		return cmp.Or(s.Blocker, findings.New(v1alpha1.ReasonDriverFailed, "The driver drives %d of the %d cards that worked before", working, before))
	}
	return s.Blocker
}
