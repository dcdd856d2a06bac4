package nodes

import (
	"context"
	"encoding/json"
	"maps"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// nodePatch is a strategic merge patch, in which taints are replaced whole and conditions are merged by their type.
type nodePatch struct {
	Metadata struct {
		ResourceVersion string             `json:"resourceVersion,omitempty"`
		Labels          map[string]*string `json:"labels,omitempty"`
		Annotations     map[string]*string `json:"annotations,omitempty"`
	} `json:"metadata"`
	Spec struct {
		Taints *[]corev1.Taint `json:"taints"`
	} `json:"spec,omitzero"`
	Status struct {
		Allocatable corev1.ResourceList    `json:"allocatable,omitempty"`
		Conditions  []corev1.NodeCondition `json:"conditions,omitempty"`
	} `json:"status,omitzero"`
}

func (*nodePatch) Type() types.PatchType                { return types.StrategicMergePatchType }
func (p *nodePatch) Data(client.Object) ([]byte, error) { return json.Marshal(p) }

// editNode patches the Node if edit changes its labels, annotations or taints, and leaves those up to date in node.
func (r *Reconciler) editNode(ctx context.Context, node *corev1.Node, edit func(*corev1.Node)) error {
	return r.editNodeAndCondition(ctx, node, nil, edit)
}

// editNodeAndCondition also sets a condition, if that is not nil. A write to the status may change the metadata too, but not the spec.
func (r *Reconciler) editNodeAndCondition(ctx context.Context, node *corev1.Node, condition *corev1.NodeCondition, edit func(*corev1.Node)) error {
	wanted := *node
	wanted.Labels, wanted.Annotations, wanted.Spec.Taints = maps.Clone(node.Labels), maps.Clone(node.Annotations), slices.Clone(node.Spec.Taints)
	if wanted.Labels == nil {
		wanted.Labels = map[string]string{}
	}
	edit(&wanted)

	patch := &nodePatch{}
	patch.Metadata.Labels, patch.Metadata.Annotations = changes(node.Labels, wanted.Labels), changes(node.Annotations, wanted.Annotations)
	if !equality.Semantic.DeepEqual(wanted.Spec.Taints, node.Spec.Taints) {
		patch.Spec.Taints = &wanted.Spec.Taints
	}
	edited := len(patch.Metadata.Labels)+len(patch.Metadata.Annotations) > 0 || patch.Spec.Taints != nil
	if edited {
		patch.Metadata.ResourceVersion = node.ResourceVersion
	}
	if edited && (condition == nil || patch.Spec.Taints != nil) {
		if err := r.Writer.Patch(ctx, &wanted, patch); err != nil {
			return err
		}
		patch = &nodePatch{}
	}
	if condition != nil {
		patch.Status.Conditions = []corev1.NodeCondition{*condition}
		if err := r.Writer.PatchStatus(ctx, &wanted, patch); err != nil {
			return err
		}
	}
	*node = wanted
	return nil
}

// changes has nil for a key that is to go.
func changes(before, after map[string]string) map[string]*string {
	changed := map[string]*string{}
	if maps.Equal(before, after) {
		return changed
	}
	for key, value := range after {
		if earlier, had := before[key]; !had || earlier != value {
			changed[key] = new(value)
		}
	}
	for key := range before {
		if _, kept := after[key]; !kept {
			changed[key] = nil
		}
	}
	return changed
}
