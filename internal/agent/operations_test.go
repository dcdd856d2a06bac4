package agent

import (
	"errors"
	"testing"
	"time"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/agent/maintenance"
	"github.com/gpuwright/gpuwright/internal/model/operation"
	"github.com/gpuwright/gpuwright/internal/node/probe"
)

func TestAMIGChangeThatMeetsABlockerGivesUpItsPlaceInTheBudget(t *testing.T) {
	for steps, want := range map[int]v1alpha1.MaintenancePhase{1: "", 2: v1alpha1.MaintenanceFailed} {
		f := newFixture(t, 1)
		f.want("GPU-1", "cuda GPU-1, open GPU-1")
		tracker, now := f.agent.operations[operation.MIG], time.Now()
		request := &maintenance.Request{ID: "id", Indices: []int32{0}, Prepared: true, Busy: func() *v1alpha1.Finding { return nil }}
		for range steps { // to Draining, and on to Working
			err := tracker.Advance(request, &v1alpha1.MaintenanceGrant{ID: "id", DrainedRound: now.UnixMilli()}, now)
			if err := errors.Join(err, f.agent.operations.FinishPass(false, now)); err != nil {
				t.Fatal(err)
			}
		}
		f.driverErr = probe.Fail(v1alpha1.ReasonDriverVersionMismatch, "mismatch")
		if got := f.want("!GPU-1", "open GPU-1").MIGChange; want == "" && got != nil || want != "" && !got.In(want) {
			t.Errorf("after %d steps the change is %+v, want %q", steps, got, want)
		}
	}
}
