package agentpods

import (
	"context"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"
	"sigs.k8s.io/controller-runtime/pkg/client/interceptor"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/model/findings"
)

func TestPodsAreReadOnceForAllNodesAndAgainWhenOneIsMade(t *testing.T) {
	refused := time.Now()
	set := &appsv1.DaemonSet{ObjectMeta: metav1.ObjectMeta{Name: v1alpha1.AgentName}}
	event := &corev1.Event{
		ObjectMeta: metav1.ObjectMeta{Name: "refused"}, Reason: findings.EventFailedCreate, LastTimestamp: metav1.NewTime(refused),
		Message: `Error creating: pods "a" is forbidden: exceeded quota: few`,
	}
	podLists := 0
	cluster := fake.NewClientBuilder().WithObjects(set, event).WithInterceptorFuncs(interceptor.Funcs{
		List: func(ctx context.Context, inner client.WithWatch, list client.ObjectList, options ...client.ListOption) error {
			if _, ofPods := list.(*corev1.PodList); ofPods {
				podLists++
			}
			return inner.List(ctx, list, options...)
		},
	}).Build()
	agents := &Agents{Client: cluster}
	for range 3 {
		if why, err := agents.WhyAbsent(t.Context(), &corev1.Node{}); err != nil || why == nil || why.Reason != v1alpha1.ReasonQuotaExceeded || podLists != 1 {
			t.Fatalf("got %+v and %v, after %d lists of pods", why, err, podLists)
		}
	}

	if err := cluster.Create(t.Context(), &corev1.Pod{ObjectMeta: metav1.ObjectMeta{
		Name: "later", Labels: v1alpha1.ComponentLabels(v1alpha1.ComponentAgent), CreationTimestamp: metav1.NewTime(refused.Add(time.Minute)),
	}}); err != nil {
		t.Fatal(err)
	}
	set.Status.CurrentNumberScheduled++
	if err := cluster.Status().Update(t.Context(), set); err != nil {
		t.Fatal(err)
	}
	if why, err := agents.WhyAbsent(t.Context(), &corev1.Node{}); why != nil || err != nil {
		t.Errorf("with a later pod: %+v, %v", why, err)
	}
}
