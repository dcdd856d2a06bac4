package teardown

import (
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
)

func TestOnlyAnAgentThatIsRestartingItsRuntimeGetsMoreTime(t *testing.T) {
	const answersAfter = 2 * DefaultPatience
	for blocker, awaited := range map[v1alpha1.Reason]bool{v1alpha1.ReasonChangingRuntime: true, v1alpha1.ReasonWaitingForFabric: false} {
		synctest.Test(t, func(t *testing.T) {
			scheme := runtime.NewScheme()
			if corev1.AddToScheme(scheme) != nil || v1alpha1.AddToScheme(scheme) != nil {
				t.Fatal("no scheme")
			}
			named := metav1.ObjectMeta{Name: "node"}
			gpuNode := &v1alpha1.GPUNode{ObjectMeta: named, Spec: v1alpha1.GPUNodeSpec{Uninstall: true}}
			gpuNode.Status.Agent, gpuNode.Status.Blocker = &v1alpha1.Agent{}, &v1alpha1.Finding{Reason: blocker}
			var cluster client.Client = fake.NewClientBuilder().WithScheme(scheme).WithObjects(gpuNode,
				&corev1.Node{ObjectMeta: named, Status: corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}}},
				&corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: "agent", Labels: v1alpha1.ComponentLabels(v1alpha1.ComponentAgent)}, Spec: corev1.PodSpec{NodeName: "node"}},
			).Build()
			answer := time.AfterFunc(answersAfter, func() {
				gpuNode.Status.Blocker.Reason = v1alpha1.ReasonUninstalling
				if err := cluster.Update(t.Context(), gpuNode); err != nil {
					t.Error(err)
				}
			})
			defer answer.Stop()

			run := Teardown{Client: cluster, Patience: DefaultPatience, givenUp: map[string]bool{}, asked: map[string]bool{}, driverKeptOn: map[string]bool{}}
			if err := run.cleanHosts(t.Context()); err != nil || run.asked["node"] != awaited || run.givenUp["node"] == awaited {
				t.Errorf("with %s: %v, answered %v, given up %v", blocker, err, run.asked, run.givenUp)
			}
		})
	}
}
