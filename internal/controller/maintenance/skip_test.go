package maintenance

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/model/budget"
	"github.com/gpuwright/gpuwright/internal/model/policy"
)

func TestTheSkipLabelKeepsANodeFromItsTurn(t *testing.T) {
	for value, want := range map[string]string{"true": "", "false": "change"} {
		node, gpuNode := &corev1.Node{}, &v1alpha1.GPUNode{}
		node.Labels, gpuNode.Name, gpuNode.Spec.Driver.Change = map[string]string{v1alpha1.LabelSkipDriverUpgrade: value}, "n", "change"
		gpuNode.Status.Maintenance = &v1alpha1.Maintenance{ID: "change", Phase: v1alpha1.MaintenanceRequested}
		described := describe(node, gpuNode, policy.Resolved{}, false)
		described.Up = true
		if got := budget.Grants([]budget.Node{described}, 10)["n"]; got != want {
			t.Errorf("with skip=%s the grant is %q, want %q", value, got, want)
		}
	}
}
