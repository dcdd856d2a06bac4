package maintenance

import (
	"context"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
)

// podsOnNode lists its pods whatever is asked for, and notes the evictions.
type podsOnNode struct {
	client.Client
	pods    []corev1.Pod
	evicted []string
}

func (p *podsOnNode) List(_ context.Context, list client.ObjectList, _ ...client.ListOption) error {
	list.(*corev1.PodList).Items = slices.Clone(p.pods)
	return nil
}

func (p *podsOnNode) SubResource(string) client.SubResourceClient { return evictions{of: p} }

type evictions struct {
	client.SubResourceClient
	of *podsOnNode
}

func (e evictions) Create(_ context.Context, pod, _ client.Object, _ ...client.SubResourceCreateOption) error {
	e.of.evicted = append(e.of.evicted, pod.GetName())
	return nil
}

func TestWhomADrainEvictsAndWhen(t *testing.T) {
	pod := func(policy corev1.RestartPolicy) corev1.Pod {
		gpu := corev1.ResourceRequirements{Requests: corev1.ResourceList{v1alpha1.ResourceGPU: resource.MustParse("1")}}
		return corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: string(policy)}, Spec: corev1.PodSpec{RestartPolicy: policy, Containers: []corev1.Container{{Resources: gpu}}}}
	}
	synctest.Test(t, func(t *testing.T) {
		cluster := &podsOnNode{pods: []corev1.Pod{pod(corev1.RestartPolicyAlways), pod(corev1.RestartPolicyNever)}}
		drainer, gpuNode := &Drainer{Client: cluster, Live: cluster}, &v1alpha1.GPUNode{}
		gpuNode.Spec.Maintenance, gpuNode.Status.Agent = &v1alpha1.MaintenanceGrant{ID: "id"}, &v1alpha1.Agent{}
		gpuNode.Status.Maintenance = &v1alpha1.Maintenance{ID: "id", Phase: v1alpha1.MaintenanceDraining, Round: 1}
		want := func(when string, evicted ...string) {
			cluster.evicted = nil
			if drained, _, err := drainer.Drain(t.Context(), &corev1.Node{}, gpuNode, v1alpha1.DrainEvict); drained || err != nil || !slices.Equal(cluster.evicted, evicted) {
				t.Errorf("%s, the drain evicted %v with %t and %v, want %v", when, cluster.evicted, drained, err, evicted)
			}
		}
		want("at first", "Always")
		<-time.After(JobGrace)
		want("after the grace", "Always", "Never")
		gpuNode.Status.Blocker = &v1alpha1.Finding{Reason: v1alpha1.ReasonRivalPlugin}
		want("beside another plugin")
	})
}
