package teardown

import (
	"testing"

	nodev1 "k8s.io/api/node/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	builtin "k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/cluster/classes"
)

func TestADryRunLeavesARuntimeClassBypassed(t *testing.T) {
	scheme := runtime.NewScheme()
	if builtin.AddToScheme(scheme) != nil || v1alpha1.AddToScheme(scheme) != nil {
		t.Fatal("no scheme")
	}
	for _, dryRun := range []bool{true, false} {
		cluster := fake.NewClientBuilder().WithScheme(scheme).WithObjects(&nodev1.RuntimeClass{
			ObjectMeta: metav1.ObjectMeta{Name: v1alpha1.RuntimeClassName, Annotations: map[string]string{v1alpha1.AnnotationBypassed: "true"}},
		}).Build()
		run := Teardown{Client: cluster, DryRun: dryRun, Patience: DefaultPatience, Progress: func(string) {}}
		if err := run.Run(t.Context()); err != nil {
			t.Fatal(err)
		}
		if class, err := classes.RuntimeClass(t.Context(), cluster); class == nil || classes.Bypassed(class) != dryRun {
			t.Errorf("with DryRun %v the class is %v, %v", dryRun, class, err)
		}
	}
}
