package runtimeclass

import (
	"errors"
	"fmt"
	"testing"

	nodev1 "k8s.io/api/node/v1"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/cluster/classes"
)

func TestTheClassFollowsTheNodes(t *testing.T) {
	const unexamined = "?"
	for name, test := range map[string]struct {
		handlers     []string
		ours, theirs string
		want         string
	}{
		"all agree":                 {handlers: []string{"runc", "runc"}, want: "runc"},
		"no GPU node":               {},
		"they differ":               {handlers: []string{"runc", "crun"}},
		"one does not say":          {handlers: []string{"runc", ""}},
		"one is yet to report":      {handlers: []string{"runc", unexamined}},
		"they have come to differ":  {handlers: []string{"runc", "crun"}, ours: "runc", want: "runc"},
		"they have all changed":     {handlers: []string{"crun"}, ours: "runc", want: "crun"},
		"the pool has scaled to 0":  {ours: "runc", want: "runc"},
		"somebody else has made it": {handlers: []string{"runc"}, theirs: "nvidia", want: "nvidia"},
	} {
		scheme := runtime.NewScheme()
		if err := errors.Join(nodev1.AddToScheme(scheme), apiextensionsv1.AddToScheme(scheme), v1alpha1.AddToScheme(scheme)); err != nil {
			t.Fatal(err)
		}
		builder := fake.NewClientBuilder().WithScheme(scheme)
		for i, handler := range test.handlers {
			gpuNode := &v1alpha1.GPUNode{ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("n", i)}}
			if handler != unexamined {
				gpuNode.Status.Report = v1alpha1.Report{Agent: &v1alpha1.Agent{}, GPUs: []v1alpha1.GPU{{}}, Runtime: &v1alpha1.Runtime{DefaultHandler: handler}}
			}
			builder.WithObjects(gpuNode)
		}
		if class := (&nodev1.RuntimeClass{Handler: test.ours + test.theirs}); class.Handler != "" {
			if class.Name = v1alpha1.RuntimeClassName; test.ours != "" {
				class.Labels = v1alpha1.ComponentLabels(v1alpha1.ComponentRuntimeClass)
			}
			builder.WithObjects(class)
		}
		r := &Reconciler{Client: builder.Build()}
		for range 2 {
			if _, err := r.Reconcile(t.Context(), ctrl.Request{}); err != nil {
				t.Fatal(err)
			}
		}
		class, err := classes.RuntimeClass(t.Context(), r.Client)
		if err != nil || (class == nil) != (test.want == "") || class != nil && (class.Handler != test.want || v1alpha1.IsOurs(class) != (test.theirs == "")) {
			t.Errorf("%s: the class is %+v (%v), want the handler %q", name, class, err, test.want)
		}
	}
}

func TestAClassIsBypassedOnlyWhereThatHarmsNoOtherPlugin(t *testing.T) {
	node := func(other *v1alpha1.OtherPlugin, handlers ...string) *v1alpha1.GPUNode {
		return &v1alpha1.GPUNode{Status: v1alpha1.GPUNodeStatus{Report: v1alpha1.Report{Agent: &v1alpha1.Agent{}, GPUs: []v1alpha1.GPU{{}}, OtherPlugin: other, Runtime: &v1alpha1.Runtime{Handlers: handlers}}}}
	}
	without, with, served := node(nil, "runc"), node(nil, "runc", "nvidia"), node(&v1alpha1.OtherPlugin{}, "runc", "nvidia")
	for name, test := range map[string]struct {
		nodes        []*v1alpha1.GPUNode
		before, want bool
	}{
		"one node lacks the handler":   {[]*v1alpha1.GPUNode{with, without}, false, true},
		"all have it":                  {[]*v1alpha1.GPUNode{with}, true, false},
		"another plugin serves a node": {[]*v1alpha1.GPUNode{without, served}, true, false},
		"a node has yet to report":     {[]*v1alpha1.GPUNode{without, {}}, false, false},
		"one joins later":              {[]*v1alpha1.GPUNode{without, {}}, true, true},
		"no GPU node yet":              {nil, false, false},
		"scaled to zero":               {nil, true, true},
	} {
		class := &nodev1.RuntimeClass{Handler: "nvidia"}
		if test.before {
			class.Annotations = map[string]string{v1alpha1.AnnotationBypassed: "true"}
		}
		if got := needsBypass(class, test.nodes); got != test.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
}
