package maintenance

import (
	"errors"
	"testing"
	"time"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/model/operation"
	"github.com/gpuwright/gpuwright/internal/node/host/hosttest"
)

func TestWorkOfAnyKindRunsOutOfTimeAlthoughNothingStepsIt(t *testing.T) {
	for _, kind := range operation.Kinds {
		engine, errs := OpenEngine(hosttest.New(t).Root)
		now := time.UnixMilli(drained.DrainedRound)
		request := &Request{ID: "a", Prepared: true, Busy: func() *v1alpha1.Finding { return nil }}
		errs = append(errs, engine[kind].Advance(request, drained, now), engine[kind].Advance(request, drained, now), engine.FinishPass(true, now))
		for _, test := range []struct {
			after time.Duration
			want  v1alpha1.MaintenancePhase
		}{{workTimeout, v1alpha1.MaintenanceWorking}, {workTimeout + 1, v1alpha1.MaintenanceFailed}} {
			var report v1alpha1.Report
			errs = append(errs, engine.FinishPass(true, now.Add(test.after)))
			if engine.Describe(&report); !(*kind.Field(&report)).In(test.want) || errors.Join(errs...) != nil {
				t.Errorf("after %s, %s is %+v with %v", test.after, kind.Name, *kind.Field(&report), errs)
			}
		}
	}
}
