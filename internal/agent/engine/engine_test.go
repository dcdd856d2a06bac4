package engine

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/model/facts"
	"github.com/gpuwright/gpuwright/internal/model/operation"
	"github.com/gpuwright/gpuwright/internal/model/plan"
	"github.com/gpuwright/gpuwright/internal/node/host/hosttest"
	"github.com/gpuwright/gpuwright/internal/node/inventory"
)

// fixture is one kind of operation on a host, whose steps only name the processes that hold a GPU.
type fixture struct {
	*hosttest.Host
	NoSteps
	t       *testing.T
	kind    *operation.Kind
	now     time.Time
	holders []int
}

// forEachKind starts with work that has just begun if atWork is set.
func forEachKind(t *testing.T, atWork bool, test func(f *fixture)) {
	for _, kind := range operation.Kinds {
		t.Run(kind.Name, func(t *testing.T) {
			f := &fixture{Host: hosttest.New(t), t: t, kind: kind, now: time.UnixMilli(drained.DrainedRound)}
			if atWork {
				f.want(v1alpha1.MaintenanceDraining, "a", granted)
				f.want(v1alpha1.MaintenanceWorking, "a", drained)
			}
			test(f)
		})
	}
}

var granted, drained = &v1alpha1.MaintenanceGrant{ID: "a"}, &v1alpha1.MaintenanceGrant{ID: "a", DrainedRound: 1e12}

func (f *fixture) Users(_ *Pass, _ *operation.Request, counts Counts) *v1alpha1.Finding {
	for _, pid := range f.holders {
		if counts.Process(pid) {
			return &v1alpha1.Finding{Evidence: fmt.Sprint(pid)}
		}
	}
	return nil
}

// want steps an engine that has just been read from the disk. The request is an ID, "undecided", or empty for none.
func (f *fixture) want(phase v1alpha1.MaintenancePhase, request string, grant *v1alpha1.MaintenanceGrant) *Tracker {
	f.t.Helper()
	e, errs := Open(f.Root)
	e.Register(f.kind, f)
	requests := map[*operation.Kind]*operation.Request{}
	if request == "undecided" {
		requests[f.kind] = operation.Undecided
	} else if request != "" {
		requests[f.kind] = &operation.Request{Maintenance: v1alpha1.Maintenance{ID: request}}
	}
	pass := &Pass{Survey: &inventory.Survey{}, Spec: &v1alpha1.GPUNodeSpec{Maintenance: grant}, Plan: &plan.Plan{Requests: requests}, Now: f.now}
	pass.Facts.Holdings = facts.Holdings{{Pod: "team/job"}}
	err := errors.Join(append(errs, e.Expire(f.now), e.Step(f.t.Context(), pass))...)
	if got := e.Tracker(f.kind).record; err != nil || got.Phase != phase {
		f.t.Fatalf("got %+v and %v, want %q", got, err, phase)
	}
	return e.Tracker(f.kind)
}

func TestWorkBeginsOnlyAfterADrainOfItsOwnRound(t *testing.T) {
	forEachKind(t, false, func(f *fixture) {
		f.want(v1alpha1.MaintenanceRequested, "a", &v1alpha1.MaintenanceGrant{ID: "other"})
		f.want(v1alpha1.MaintenanceDraining, "a", granted)
		f.want(v1alpha1.MaintenanceRequested, "a", nil)
		f.now = f.now.Add(time.Second)
		// A drain of the round before says nothing of pods that came while the GPUs were offered.
		f.want(v1alpha1.MaintenanceDraining, "a", drained)
		round := f.want(v1alpha1.MaintenanceDraining, "a", drained).record.Round
		f.want(v1alpha1.MaintenanceWorking, "a", &v1alpha1.MaintenanceGrant{ID: "a", DrainedRound: round})
	})
}

func TestNoPodIsEvictedWhileAHostProgramHoldsTheGPU(t *testing.T) {
	const ofHost, ofPod, gone = 7, 8, 9
	forEachKind(t, false, func(f *fixture) {
		f.Write("/proc/7/comm", "monitor")
		f.Write("/proc/8/comm", "train")
		f.Write("/proc/8/cgroup", "0::/kubepods/pod"+strings.Repeat("1", 32)+"/"+strings.Repeat("2", 64)+"\n")
		f.holders = []int{gone, ofPod, ofHost}
		if problem := f.want(v1alpha1.MaintenancePreparing, "a", granted).record.Problem; problem.Evidence != "7" {
			f.t.Errorf("the problem is %+v", problem)
		}
		f.holders = []int{gone, ofPod}
		f.want(v1alpha1.MaintenanceDraining, "a", granted)
		if f.want(v1alpha1.MaintenanceDraining, "a", drained).record.Problem == nil {
			f.t.Error("a process that is left after the drain is not named")
		}
		f.holders = nil
		f.want(v1alpha1.MaintenanceWorking, "a", drained)
	})
}

func TestWorkThatIsDoneIsKeptAsProof(t *testing.T) {
	forEachKind(t, true, func(f *fixture) {
		if err := f.want(v1alpha1.MaintenanceWorking, "a", nil).End(nil); err != nil {
			f.t.Fatal(err)
		}
		f.want(v1alpha1.MaintenanceDone, "", nil)
	})
}

func TestWorkRunsOutOfTimeAlthoughNothingStepsIt(t *testing.T) {
	forEachKind(t, true, func(f *fixture) {
		f.now = f.now.Add(workTimeout)
		f.want(v1alpha1.MaintenanceWorking, "undecided", drained)
		f.now = f.now.Add(1)
		f.want(v1alpha1.MaintenanceFailed, "undecided", drained)
		f.want(v1alpha1.MaintenanceFailed, "a", drained)
		f.want("", "", nil)
	})
}

func TestAnotherRequestNeedsItsOwnGrant(t *testing.T) {
	forEachKind(t, true, func(f *fixture) {
		if f.want(v1alpha1.MaintenanceRequested, "b", drained).Report().Withholds() {
			f.t.Error("the GPUs are still withheld")
		}
	})
}

func TestWorkResumesUnlessItKeepsBringingTheNodeDown(t *testing.T) {
	forEachKind(t, true, func(f *fixture) {
		for boot, phase := range []v1alpha1.MaintenancePhase{v1alpha1.MaintenanceWorking, v1alpha1.MaintenanceWorking, v1alpha1.MaintenanceFailed} {
			f.Boot(fmt.Sprint(boot))
			f.now = f.now.Add(24 * time.Hour)
			f.want(phase, "a", drained)
		}
	})
}
