package nodes

import (
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/controller/maintenance"
	"github.com/gpuwright/gpuwright/internal/model/operation"
)

func TestANodeThatTheSelectorDropsGivesUpItsPlaceInTheBudget(t *testing.T) {
	for _, kind := range operation.Kinds {
		w := readyWorld()
		w.gpuNode.Spec.Maintenance, w.gpuNode.Status.HostChanges = &v1alpha1.MaintenanceGrant{ID: "id"}, make([]v1alpha1.HostChange, 1)
		*kind.Field(&w.gpuNode.Status.Report) = &v1alpha1.Maintenance{ID: "id", Phase: v1alpha1.MaintenanceWorking}
		w.gpuNode.UID = "not the Node's"
		r, _ := w.reconciler(t)
		r.Selector = labels.Nothing()
		for range 2 {
			if _, err := r.reconcile(t.Context(), "n"); err != nil {
				t.Fatal(err)
			}
		}
		left := &v1alpha1.GPUNode{}
		if err := r.Client.Get(t.Context(), client.ObjectKey{Name: "n"}, left); err != nil || left.Spec.Maintenance != nil || len(operation.All(left)) > 0 {
			t.Errorf("in %s the node keeps %+v and %+v (%v)", kind.Name, left.Spec.Maintenance, operation.All(left), err)
		}
	}
}

func TestAnOrderLastsOnlyAsLongAsItsChangeIsPending(t *testing.T) {
	for phase, kept := range map[v1alpha1.MaintenancePhase]bool{v1alpha1.MaintenanceRequested: true, v1alpha1.MaintenanceDone: false} {
		w := readyWorld()
		w.gpuNode.Annotations = map[string]string{string(v1alpha1.OrderCancel): "MIG"}
		w.gpuNode.Status.MIGChange = &v1alpha1.Maintenance{ID: "id", Phase: phase, Indices: []int32{0}}
		if w.settle(t); (len(w.gpuNode.Annotations) > 0) != kept {
			t.Errorf("in %s the annotations are %v", phase, w.gpuNode.Annotations)
		}
	}
}

func TestAControllerThatHasJustStartedKeepsAHalt(t *testing.T) {
	w := readyWorld()
	w.gpuNode.Status.MIGChange = &v1alpha1.Maintenance{ID: "id", Phase: v1alpha1.MaintenanceRequested, Indices: []int32{0}}
	w.gpuNode.Status.Halts = []v1alpha1.Halt{{Change: "id", Node: "gone"}}
	if w.settle(t); len(w.gpuNode.Status.Halts) != 1 {
		t.Error("the halt is lost")
	}
}

func TestEachDrainThatIsGivenUpKeepsItsOwnDeferral(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := readyWorld()
		w.gpuNode.UID, w.gpuNode.Spec.Maintenance = "not the Node's", &v1alpha1.MaintenanceGrant{ID: "mig", DrainedRound: 1}
		w.gpuNode.Status.RuntimeChange = &v1alpha1.Maintenance{ID: w.gpuNode.Spec.Runtime.ChangeID(), Phase: v1alpha1.MaintenanceRequested}
		w.gpuNode.Status.Deferrals = []v1alpha1.Deferral{{Change: w.gpuNode.Spec.Runtime.ChangeID(), NotBefore: new(metav1.NewTime(time.Now().Add(time.Hour)))}}
		w.gpuNode.Status.MIGChange = &v1alpha1.Maintenance{
			ID: "mig", Phase: v1alpha1.MaintenanceDraining, Round: 1, Indices: []int32{0}, Problem: &v1alpha1.Finding{Evidence: "GPU 0 is held by process 7"},
		}
		r, _ := w.reconciler(t)
		r.Now, r.ClusterLimit = time.Now, 1
		for range 2 {
			if _, err := r.reconcile(t.Context(), "n"); err != nil {
				t.Fatal(err)
			}
			<-time.After(maintenance.BlockedTimeout)
		}
		left := &v1alpha1.GPUNode{}
		err := r.Client.Get(t.Context(), client.ObjectKey{Name: "n"}, left)
		if all := left.Status.Deferrals; err != nil || len(all) != 2 || !all[0].Holds() || !all[1].Holds() || !all[1].Abandoned {
			t.Errorf("the deferrals are %+v (%v)", all, err)
		}
		if due := meta.FindStatusCondition(left.Status.Conditions, v1alpha1.ConditionMaintenanceDue); due == nil || due.Reason != string(v1alpha1.ReasonDrainAbandoned) {
			t.Errorf("MaintenanceDue is %+v", due)
		}
	})
}
