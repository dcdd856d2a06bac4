// Package policystatus writes the status of each GPUPolicy.
package policystatus

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/controller/reconciling"
	"github.com/gpuwright/gpuwright/internal/model/policy"
	"github.com/gpuwright/gpuwright/internal/model/progress"
)

// These are for each node.
const usualRound, urgentRound = 6 * time.Millisecond, time.Millisecond

// Reconciler writes the status of all policies at once, since each depends on the others.
type Reconciler struct {
	Client client.Client
	pace   reconciling.Pace
}

// Register adds the reconciler to a manager.
func (r *Reconciler) Register(manager ctrl.Manager) error {
	edited := predicate.Or[client.Object](predicate.GenerationChangedPredicate{}, predicate.AnnotationChangedPredicate{})
	all := r.pace.AsOne(usualRound)
	return ctrl.NewControllerManagedBy(manager).Named("policies").
		Watches(&v1alpha1.GPUPolicy{}, reconciling.AsOne(), builder.WithPredicates(edited)).
		Watches(&v1alpha1.GPUPolicy{}, all).
		Watches(&v1alpha1.GPUNode{}, all).
		Watches(&v1alpha1.GPUNode{}, r.pace.AsOne(urgentRound), builder.WithPredicates(halts)).
		Watches(&corev1.Node{}, all, builder.WithPredicates(predicate.LabelChangedPredicate{})).
		Complete(r)
}

// halts passes a failure that has to be on record before its node can go.
var halts = predicate.NewPredicateFuncs(func(object client.Object) bool {
	gpuNode, _ := object.(*v1alpha1.GPUNode)
	return progress.HaltOf(gpuNode) != nil
})

// Reconcile implements reconcile.Reconciler.
func (r *Reconciler) Reconcile(ctx context.Context, _ ctrl.Request) (ctrl.Result, error) {
	var policies v1alpha1.GPUPolicyList
	if err := r.Client.List(ctx, &policies); err != nil || len(policies.Items) == 0 {
		return ctrl.Result{}, err
	}
	set := policy.NewSet(policies.Items)
	nodes, err := r.gpuNodes(ctx)
	if err != nil {
		return ctrl.Result{}, err
	}
	var result ctrl.Result
	var failures []error
	for _, current := range set {
		if current.Status.ObservedGeneration != current.Generation {
			result.RequeueAfter = r.pace.Round(urgentRound) // the GPUNodes have yet to hear of the edit
		}
		wanted := current.DeepCopy()
		wanted.Status = set.Status(current.Name, nodes)
		if !equality.Semantic.DeepEqual(wanted.Status, current.Status) {
			failures = append(failures, client.IgnoreNotFound(r.Client.Status().Patch(ctx, wanted, client.MergeFrom(current.GPUPolicy))))
		}
	}
	if err := errors.Join(failures...); err != nil {
		return ctrl.Result{}, err
	}
	return result, nil
}

func (r *Reconciler) gpuNodes(ctx context.Context) ([]policy.Node, error) {
	gpuNodes, err := reconciling.GPUNodes(ctx, r.Client)
	if err != nil {
		return nil, err
	}
	r.pace.Saw(len(gpuNodes))
	slices.SortFunc(gpuNodes, func(a, b *v1alpha1.GPUNode) int { return strings.Compare(a.Name, b.Name) })
	nodes := make([]policy.Node, 0, len(gpuNodes))
	for _, gpuNode := range gpuNodes {
		if len(gpuNode.Status.GPUs) == 0 {
			continue
		}
		var node corev1.Node
		if err := r.Client.Get(ctx, client.ObjectKey{Name: gpuNode.Name}, &node, client.UnsafeDisableDeepCopy); client.IgnoreNotFound(err) != nil {
			return nil, err
		} else if err == nil {
			nodes = append(nodes, policy.NewNode(node.Labels, gpuNode))
		}
	}
	return nodes, nil
}
