package overlay

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
)

func FuzzRecord(f *testing.F) {
	f.Add(`{"formatVersion": 1, "labels": {"ours": "earlier", "theirs": "forged"}}`)
	f.Fuzz(func(t *testing.T, annotation string) {
		object := &metav1.ObjectMeta{Annotations: map[string]string{v1alpha1.AnnotationReplacedLabels: annotation}, Labels: map[string]string{"theirs": "a"}}
		ours := map[string]string{"ours": "b"}
		Lay(object, ours)
		if Lift(object, ours); len(object.Annotations) > 0 || object.Labels["theirs"] != "a" || len(object.Labels) > 2 {
			t.Errorf("it leaves %v and %v", object.Labels, object.Annotations)
		}
	})
}
