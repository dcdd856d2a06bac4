package handover

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
)

func FuzzRecord(f *testing.F) {
	f.Add(`{"formatVersion": 1, "goal": "Retired", "stage": "TakenOver", "labels": {"nvidia.com/gpu.deploy.driver": null}, "takenOverAt": "2026-01-02T03:04:05Z"}`)
	f.Fuzz(func(t *testing.T, annotation string) {
		node := &metav1.ObjectMeta{Annotations: map[string]string{v1alpha1.AnnotationHandover: annotation}, Labels: map[string]string{"pool": "a"}}
		record, err := Read(node)
		if err != nil {
			return
		}
		record.Write(node)
		if again, err := Read(node); err != nil || again.Goal != record.Goal || again.Stage != record.Stage {
			t.Errorf("%+v comes back as %+v (%v)", record, again, err)
		}
		if record.Undo(node); len(node.Annotations) > 0 {
			t.Errorf("undone, it leaves %v", node.Annotations)
		}
	})
}
