package nodes

import (
	"context"
	"maps"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuwright/gpuwright/internal/cluster/apiclient"
	"github.com/gpuwright/gpuwright/internal/cluster/nodemarks"
)

// editNode patches the Node if edit changes its labels, annotations or taints, and leaves node up to date.
func (r *Reconciler) editNode(ctx context.Context, node *corev1.Node, edit func(*corev1.Node)) error {
	return r.editNodeAndCondition(ctx, node, nil, edit)
}

// editNodeAndCondition also sets a condition, if that is not nil, and is then the last write to the Node in a reconcile.
// A write to the status may change the metadata too, but not the spec.
func (r *Reconciler) editNodeAndCondition(ctx context.Context, node *corev1.Node, condition *corev1.NodeCondition, edit func(*corev1.Node)) error {
	wanted := node.DeepCopy()
	if wanted.Labels == nil {
		wanted.Labels = map[string]string{}
	}
	edit(wanted)
	specChanged := !equality.Semantic.DeepEqual(wanted.Spec, node.Spec)
	metadataChanged := !maps.Equal(wanted.Labels, node.Labels) || !maps.Equal(wanted.Annotations, node.Annotations)
	if specChanged || metadataChanged && condition == nil {
		if err := r.Writer.Patch(ctx, wanted, apiclient.LockedMergeFrom(node)); err != nil {
			return err
		}
		wanted.DeepCopyInto(node)
		metadataChanged = false
	}
	if condition == nil {
		return nil
	}
	// A strategic patch merges conditions by their type, so only the metadata needs the lock.
	patch := client.StrategicMergeFrom(node)
	if nodemarks.SetCondition(wanted, condition); metadataChanged {
		patch = client.StrategicMergeFrom(node, client.MergeFromWithOptimisticLock{})
	}
	return r.Writer.SendStatus(ctx, wanted, patch)
}
