package maintenance

import (
	"fmt"
	"testing"
	"time"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/model/operation"
	"github.com/gpuwright/gpuwright/internal/node/host/hosttest"
)

type fixture struct {
	*hosttest.Host
	t    *testing.T
	now  time.Time
	busy *v1alpha1.Finding
}

// want advances a tracker that has just been read from the disk.
func (f *fixture) want(phase v1alpha1.MaintenancePhase, request string, grant *v1alpha1.MaintenanceGrant) *Tracker {
	f.t.Helper()
	tracker, err := Open(f.Root, operation.Driver)
	if err == nil && request == "" {
		err = tracker.Advance(nil, grant, f.now)
	} else if err == nil {
		err = tracker.Advance(&Request{ID: request, Prepared: true, Busy: func() *v1alpha1.Finding { return f.busy }}, grant, f.now)
	}
	if err != nil || tracker.record.Phase != phase {
		f.t.Fatalf("got %+v and %v, want %q", tracker.record, err, phase)
	}
	return tracker
}

var drained = &v1alpha1.MaintenanceGrant{ID: "a", DrainedRound: 1e12 + 1000}

func atWork(t *testing.T) *fixture {
	f := &fixture{Host: hosttest.New(t), t: t, now: time.Unix(1e9, 0), busy: &v1alpha1.Finding{}}
	f.want(v1alpha1.MaintenanceRequested, "a", &v1alpha1.MaintenanceGrant{ID: "other"})
	f.want(v1alpha1.MaintenanceDraining, "a", &v1alpha1.MaintenanceGrant{ID: "a"})
	f.want(v1alpha1.MaintenanceRequested, "a", nil)
	f.now = f.now.Add(time.Second)
	// A drain of the round before says nothing of pods that came while the GPUs were offered.
	for range 2 {
		if tracker := f.want(v1alpha1.MaintenanceDraining, "a", &v1alpha1.MaintenanceGrant{ID: "a", DrainedRound: 1e12}); tracker.record.Problem != nil {
			t.Fatal("the node counts as drained")
		}
	}
	f.want(v1alpha1.MaintenanceDraining, "a", drained)
	f.busy = nil
	f.want(v1alpha1.MaintenanceWorking, "a", drained)
	return f
}

func TestAResultIsKeptForAsLongAsItMatters(t *testing.T) {
	f := atWork(t)
	if err := f.want(v1alpha1.MaintenanceWorking, "a", nil).End(nil); err != nil {
		t.Fatal(err)
	}
	f.want(v1alpha1.MaintenanceDone, "", nil)

	f = atWork(t)
	f.now = f.now.Add(workTimeout + 1)
	f.want(v1alpha1.MaintenanceFailed, "a", drained)
	f.want(v1alpha1.MaintenanceFailed, "a", drained)
	f.want("", "", nil)
}

func TestAnotherRequestNeedsItsOwnGrant(t *testing.T) {
	if atWork(t).want(v1alpha1.MaintenanceRequested, "b", drained).Report().Withholds() {
		t.Error("the GPUs are still withheld")
	}
}

func TestWorkResumesUnlessItKeepsBringingTheNodeDown(t *testing.T) {
	f := atWork(t)
	for boot, phase := range []v1alpha1.MaintenancePhase{v1alpha1.MaintenanceWorking, v1alpha1.MaintenanceWorking, v1alpha1.MaintenanceFailed} {
		f.Boot(fmt.Sprint(boot))
		f.now = f.now.Add(24 * time.Hour)
		f.want(phase, "a", drained)
	}
}
