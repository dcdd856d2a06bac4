package overlay

import (
	"maps"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"pgregory.net/rapid"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
)

func TestLiftingBringsBackWhatWasThere(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		value := rapid.SampledFrom([]string{"", "x", "y"})
		before := rapid.MapOf(rapid.SampledFrom([]string{"a", "b", "theirs"}), value).Draw(t, "before")
		object := &metav1.ObjectMeta{Labels: maps.Clone(before)}
		for range rapid.IntRange(0, 3).Draw(t, "times") {
			Lay(object, map[string]string{"a": value.Draw(t, "a"), "b": value.Draw(t, "b")})
		}
		if Lift(object, map[string]string{"a": "", "b": ""}); !maps.Equal(before, object.Labels) || len(object.Annotations) > 0 {
			t.Fatalf("%v came back as %+v", before, object)
		}
	})
}

// Released records must open in every later release, so this text never changes.
func TestFormat1(t *testing.T) {
	object := &metav1.ObjectMeta{
		Labels:      map[string]string{"a": "ours", "b": "ours"},
		Annotations: map[string]string{v1alpha1.AnnotationReplacedLabels: `{"formatVersion":1,"labels":{"a":"theirs"}}`},
	}
	if Lift(object, object.Labels); !maps.Equal(object.Labels, map[string]string{"a": "theirs"}) {
		t.Errorf("the labels are %v", object.Labels)
	}
}
