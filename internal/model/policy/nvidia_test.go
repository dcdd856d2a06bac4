package policy

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/model/operation"
)

func TestTheMIGLabelAddsToAPolicyAndNeverOverridesOne(t *testing.T) {
	const sliced, split = "[{timeSlicing: {replicas: 2}}]", "[{mig: {3g.40gb: 2}}]"
	for _, c := range []struct {
		label, spec, want string
		drain             v1alpha1.DrainMode
	}{
		{"all-disabled", "{}", "null", v1alpha1.DrainWait},
		{"all-disabled", "{gpus: " + split + "}", split, v1alpha1.DrainEvict},
		{"all-1g.10gb", "{gpus: " + split + "}", split, v1alpha1.DrainEvict},
		{"no-such-name", "{}", split, v1alpha1.DrainEvict},
		{"all-1g.10gb", "{maintenance: {drain: Evict}}", "[{match: {indices: [1]}}, {migLayout: all-1g.10gb, migNaming: Single}]", v1alpha1.DrainEvict},
		{"all-1g.10gb", "{gpus: [{hidden: true}]}", "[{match: {indices: [1]}, hidden: true}, {hidden: true}]", v1alpha1.DrainWait},
		{"all-1g.10gb", "{gpus: " + sliced + "}",
			"[{match: {indices: [1]}, timeSlicing: {replicas: 2}}, {migLayout: all-1g.10gb, migNaming: Single, timeSlicing: {replicas: 2}}]", v1alpha1.DrainWait},
		{"all-balanced", "{gpus: " + sliced + "}", "[{match: {indices: [1]}, timeSlicing: {replicas: 2}}, {migLayout: all-balanced, migNaming: Mixed}]", v1alpha1.DrainWait},
	} {
		var want []v1alpha1.GPURule
		node, gpuNode, policies := &corev1.Node{}, &v1alpha1.GPUNode{}, make([]v1alpha1.GPUPolicy, 1)
		for _, err := range []error{
			yaml.Unmarshal([]byte(c.spec), &policies[0].Spec), yaml.Unmarshal([]byte(c.want), &want),
			yaml.Unmarshal([]byte("{spec: {gpus: "+split+"}, status: {gpus: [{index: 0, uuid: a, migCapable: true}, {index: 1, uuid: b}]}}"), gpuNode),
		} {
			if err != nil {
				t.Fatal(err)
			}
		}
		node.Labels = map[string]string{v1alpha1.LabelMIGConfig: c.label}
		if got := NewSet(policies).ResolveFor(node, gpuNode); !cmp.Equal(want, got.Spec.GPUs) || (got.DrainRules(operation.MIG).Drain == v1alpha1.DrainWait) != (c.drain == v1alpha1.DrainWait) {
			t.Errorf("%s with %s drains by %s: %s", c.label, c.spec, got.DrainRules(operation.MIG).Drain, cmp.Diff(want, got.Spec.GPUs))
		}
		node.Labels[v1alpha1.LabelDeployDevicePlugin] = "paused-for-mig-change"
		if got := NewSet(policies).ResolveFor(node, gpuNode); !cmp.Equal(policies[0].Spec.GPUs, got.Spec.GPUs) || got.MIGConfig.Name != "" {
			t.Errorf("%s is followed beside NVIDIA's MIG manager", c.label)
		}
		node.Labels[v1alpha1.LabelDeployOperands] = "false"
		if got := NewSet(policies).ResolveFor(node, gpuNode); !cmp.Equal(handsOff.Spec.GPUs, got.Spec.GPUs) || got.Driver.Mode != v1alpha1.DriverModeHost {
			t.Errorf("%s with %s and no operands: %+v", c.label, c.spec, got)
		}
	}
}
