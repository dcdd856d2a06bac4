package nodes

import (
	"testing"

	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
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
		w.gpuNode.Annotations = map[string]string{string(v1alpha1.OrderCancel): "id"}
		w.gpuNode.Status.MIGChange = &v1alpha1.Maintenance{ID: "id", Phase: phase, Indices: []int32{0}}
		if w.settle(t); v1alpha1.OrderCancel.Covers(w.gpuNode, "id") != kept {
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
