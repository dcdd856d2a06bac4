// Package nodes keeps one GPUNode for each node that has, or may have, a GPU, and copies results to the Node.
package nodes

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/client-go/tools/events"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/controller/policy"
	"github.com/gpuwright/gpuwright/internal/controller/readiness"
	"github.com/gpuwright/gpuwright/internal/controller/rollout"
	"github.com/gpuwright/gpuwright/internal/diagnose"
)

// Reconciler looks after one node at a time. It writes only what has changed.
type Reconciler struct {
	Client   client.Client
	Agents   *rollout.Agents
	Recorder events.EventRecorder
	// Selector matches the nodes that the agent's DaemonSet covers.
	Selector labels.Selector
	Now      func() time.Time
}

// Reconcile implements reconcile.Reconciler.
func (r *Reconciler) Reconcile(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	err := r.reconcile(ctx, request.Name)
	if apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || apierrors.IsNotFound(err) {
		// Our cache is behind. The change that we missed may be one that raises no event here.
		return ctrl.Result{RequeueAfter: time.Second}, nil
	}
	return ctrl.Result{}, err
}

func (r *Reconciler) reconcile(ctx context.Context, name string) error {
	node, row := &corev1.Node{}, &v1alpha1.GPUNode{}
	if err := r.Client.Get(ctx, client.ObjectKey{Name: name}, node); err != nil {
		return client.IgnoreNotFound(err) // the garbage collector takes the row
	}
	if err := r.Client.Get(ctx, client.ObjectKey{Name: name}, row); apierrors.IsNotFound(err) {
		row = nil
	} else if err != nil {
		return err
	}

	if scannedBoot, noGPU := node.Labels[v1alpha1.LabelNoGPU]; noGPU {
		if scannedBoot != node.Status.NodeInfo.BootID {
			// It has restarted, perhaps with a card.
			return r.editNode(ctx, node, func(node *corev1.Node) { delete(node.Labels, v1alpha1.LabelNoGPU) })
		}
		return r.release(ctx, node, row)
	}
	if !r.Selector.Matches(labels.Set(node.Labels)) {
		return r.release(ctx, node, row)
	}
	if row != nil && foundNoGPU(node, row) {
		return r.editNode(ctx, node, func(node *corev1.Node) { node.Labels[v1alpha1.LabelNoGPU] = node.Status.NodeInfo.BootID })
	}

	var policies v1alpha1.GPUPolicyList
	if err := r.Client.List(ctx, &policies); err != nil {
		return err
	}
	resolved := policy.NewSet(policies.Items).Resolve(node.Labels)
	row, err := r.ensureRow(ctx, node, row, resolved.Spec)
	if err != nil {
		return err
	}
	finding, err := r.assess(ctx, node, row)
	if err != nil {
		return err
	}
	// Labels come first: whoever sees Ready can rely on them.
	if err := r.publishToNode(ctx, node, row, finding, resolved.StartupTaint); err != nil {
		return err
	}
	return r.writeVerdict(ctx, node, row, finding)
}

func (r *Reconciler) assess(ctx context.Context, node *corev1.Node, row *v1alpha1.GPUNode) (*v1alpha1.Finding, error) {
	var agents corev1.PodList
	if err := r.Client.List(ctx, &agents, client.MatchingFields{podNodeIndex: node.Name}); err != nil {
		return nil, err
	}
	if len(agents.Items) == 0 && diagnose.NodeReady(node) {
		if finding, err := r.Agents.WhyAbsent(ctx, node); finding != nil || err != nil {
			return finding, err
		}
	}
	return readiness.Assess(node, agents.Items, row), nil
}

// foundNoGPU is true only for a clean, current scan of a node that never had a GPU.
func foundNoGPU(node *corev1.Node, row *v1alpha1.GPUNode) bool {
	return readiness.ReportIsCurrent(node, row) && len(row.Status.GPUs) == 0 && row.Status.Blocker == nil && row.Status.Summary == nil
}

func (r *Reconciler) ensureRow(ctx context.Context, node *corev1.Node, row *v1alpha1.GPUNode, spec v1alpha1.GPUNodeSpec) (*v1alpha1.GPUNode, error) {
	if row == nil {
		row = &v1alpha1.GPUNode{Spec: spec, ObjectMeta: metav1.ObjectMeta{
			Name:            node.Name,
			OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID}},
		}}
		return row, r.Client.Create(ctx, row)
	}
	if equality.Semantic.DeepEqual(row.Spec, spec) {
		return row, nil
	}
	wanted := row.DeepCopy()
	wanted.Spec = spec
	return wanted, r.Client.Patch(ctx, wanted, lockedMergeFrom(row))
}

// release lets go of a node that is not ours.
func (r *Reconciler) release(ctx context.Context, node *corev1.Node, row *v1alpha1.GPUNode) error {
	if err := r.unlabel(ctx, node); err != nil || row == nil {
		return err
	}
	return client.IgnoreNotFound(r.Client.Delete(ctx, row))
}

// lockedMergeFrom fails on an object that has changed since it was read. A merge patch replaces lists whole.
func lockedMergeFrom(original client.Object) client.Patch {
	return client.MergeFromWithOptions(original, client.MergeFromWithOptimisticLock{})
}
