package driverpods

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/model/driverimage"
)

func TestADriverPodNamesItsNodeByTheHostnameThatItHas(t *testing.T) {
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "ip-1.internal"}}
	pods := &Pods{Client: fake.NewClientBuilder().WithIndex(&appsv1.DaemonSet{}, NodeIndex, NodeOf).Build()}
	gpuNode := &v1alpha1.GPUNode{}
	gpuNode.Status.Agent, gpuNode.Status.ManagedDriver = &v1alpha1.Agent{}, &v1alpha1.ManagedDriver{Pods: []string{"driver"}}
	named := func(hostname string) *corev1.Affinity {
		return driverimage.OnNode(node.Name, corev1.NodeSelectorRequirement{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpIn, Values: []string{hostname}})
	}
	for _, step := range []struct {
		hostname string
		want     *corev1.Affinity
	}{
		{"ip-1", named("ip-1")},
		{"renamed", named("renamed")},
		{"", driverimage.OnNode(node.Name)},
		{"ip-1", driverimage.OnNode(node.Name)}, // a pod that runs is never replaced for this
	} {
		node.Labels = map[string]string{corev1.LabelHostname: step.hostname}
		for range 2 {
			if refusal, err := pods.Sync(t.Context(), node, gpuNode, &Plan{pods: map[string]corev1.PodSpec{"driver": {Affinity: driverimage.OnNode(node.Name)}}}); refusal != nil || err != nil {
				t.Fatal(refusal, err)
			}
		}
		var sets appsv1.DaemonSetList
		if err := pods.Client.List(t.Context(), &sets); err != nil || len(sets.Items) != 1 {
			t.Fatalf("there are %d DaemonSets (%v)", len(sets.Items), err)
		}
		if diff := cmp.Diff(step.want, sets.Items[0].Spec.Template.Spec.Affinity); diff != "" {
			t.Errorf("with the hostname %q:\n%s", step.hostname, diff)
		}
	}
}
