package overview

import (
	"errors"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	clientgoscheme "k8s.io/client-go/kubernetes/scheme"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/base/version"
	"github.com/gpuwright/gpuwright/internal/model/findings"
)

func TestANodeIsNotReadyBeforeItHasANewPolicy(t *testing.T) {
	scheme := runtime.NewScheme()
	if err := errors.Join(clientgoscheme.AddToScheme(scheme), v1alpha1.AddToScheme(scheme)); err != nil {
		t.Fatal(err)
	}
	rules := []v1alpha1.GPURule{{TimeSlicing: &v1alpha1.TimeSlicing{Replicas: 2}}}
	for name, test := range map[string]struct {
		installed string
		inRow     []v1alpha1.GPURule
		driver    string
		gpus      []v1alpha1.GPU
		want      findings.State
	}{
		"on its way":      {version.Version, nil, "", nil, findings.Waiting},
		"arrived":         {version.Version, rules, "", nil, findings.Ready},
		"not advertised":  {version.Version, rules, "", []v1alpha1.GPU{{State: v1alpha1.GPUHealthy}}, findings.Waiting},
		"an old driver":   {version.Version, rules, "an earlier change", nil, findings.Waiting},
		"another release": {"99.0.0", nil, "", nil, findings.Ready},
	} {
		agent := &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Name: v1alpha1.AgentName, Labels: map[string]string{labelVersion: test.installed}}}
		agent.Spec.Template.Spec.Containers = []corev1.Container{{}}
		named := metav1.ObjectMeta{Name: "node"}
		node := &corev1.Node{ObjectMeta: named, Status: corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}}}
		gpuNode := &v1alpha1.GPUNode{ObjectMeta: named, Spec: v1alpha1.GPUNodeSpec{GPUs: test.inRow, Driver: v1alpha1.NodeDriver{Change: test.driver}}}
		gpuNode.Status.Agent, gpuNode.Status.GPUs = &v1alpha1.Agent{}, test.gpus
		findings.SetConditions(&gpuNode.Status.ExplainedConditions, findings.Explain(findings.New(v1alpha1.ReasonGPUsReady, "1 GPU ready")), 0)
		policy := &v1alpha1.GPUPolicy{ObjectMeta: metav1.ObjectMeta{Name: "slices"}, Spec: v1alpha1.GPUPolicySpec{GPUs: rules}}

		got, err := Collect(t.Context(), fake.NewClientBuilder().WithScheme(scheme).WithObjects(agent, node, gpuNode, policy).Build(), "")
		if err != nil || got.Nodes[0].State != test.want {
			t.Errorf("%s: got %+v and %v, want %s", name, got, err, test.want)
		}
	}
}
