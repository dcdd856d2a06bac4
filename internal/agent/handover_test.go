package agent

import (
	"errors"
	"testing"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/agent/publish/deviceplugin"
	"github.com/gpuwright/gpuwright/internal/node/host"
)

func (f *fixture) setHandover(spec v1alpha1.NodeHandover, grant *v1alpha1.MaintenanceGrant) {
	f.setSpec(v1alpha1.GPUNodeSpec{Handover: spec, Maintenance: grant})
}

func TestNVIDIAsNodeIsLeftAloneWhileTheirPluginIsDown(t *testing.T) {
	f := newFixture(t, 1)
	aside := v1alpha1.NodeHandover{Step: v1alpha1.HandoverStandAside}
	f.setHandover(aside, nil)
	if report := f.want("", ""); !report.BlockedBy(v1alpha1.ReasonLeftToNVIDIA) || f.Exists(host.StateDir) {
		t.Errorf("the report is %+v; the host was written to: %t", report, f.Exists(host.StateDir))
	}
	f.setNode("uid")
	f.want("GPU-1", "cuda GPU-1, open GPU-1")

	f.setHandover(aside, nil)
	if f.want("", ""); f.agent.latest.Load().offer.Stance != deviceplugin.Withdrawn {
		t.Error("our registration is still open when their plugin comes")
	}
	f.restart()
	f.want("", "")
}

func TestARetirementLetsGoOnlyAfterTheDrainAndEndsWithWorkingGPUs(t *testing.T) {
	f := newFixture(t, 1)
	want := func(offered, asked string, phase v1alpha1.MaintenancePhase) *v1alpha1.Report {
		t.Helper()
		report := f.want(offered, asked)
		if !report.Handover.In(phase) {
			t.Fatalf("the maintenance is %+v, want %s", report.Handover, phase)
		}
		return report
	}
	retire := v1alpha1.NodeHandover{Step: v1alpha1.HandoverRetire, Change: "id"}
	f.setHandover(retire, nil)
	want("GPU-1", "cuda GPU-1, open GPU-1", v1alpha1.MaintenanceRequested)
	f.setHandover(retire, &v1alpha1.MaintenanceGrant{ID: "id"})
	drained := &v1alpha1.MaintenanceGrant{ID: "id", DrainedRound: want("!GPU-1", "open GPU-1", v1alpha1.MaintenanceDraining).Handover.Round}
	f.setHandover(retire, drained)
	if report := want("!GPU-1", "open GPU-1", v1alpha1.MaintenanceWorking); !report.BlockedBy(v1alpha1.ReasonRetiringNVIDIAPods) {
		t.Errorf("the work is reported while the agent has the GPUs: %+v", report.Blocker)
	}
	f.restart()
	want("!GPU-1", "", v1alpha1.MaintenanceWorking)

	f.setHandover(v1alpha1.NodeHandover{Change: "id"}, drained)
	f.driverErr = errors.New("broken")
	// The end of the work is followed by another survey.
	want("!GPU-1", "open GPU-1, open GPU-1", v1alpha1.MaintenanceFailed)
	f.driverErr = nil
	want("GPU-1", "cuda GPU-1, open GPU-1, open GPU-1", v1alpha1.MaintenanceDone)
}
