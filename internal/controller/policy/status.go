package policy

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/labels"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	gpulabels "github.com/gpuwright/gpuwright/internal/controller/labels"
	"github.com/gpuwright/gpuwright/internal/controller/progress"
	"github.com/gpuwright/gpuwright/internal/controller/reconciling"
	"github.com/gpuwright/gpuwright/internal/diagnose"
	"github.com/gpuwright/gpuwright/internal/text"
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
	row, _ := object.(*v1alpha1.GPUNode)
	return progress.HaltOf(row) != nil
})

// gpuNode is what a policy's status depends on.
type gpuNode struct {
	name   string
	labels labels.Set
	row    *v1alpha1.GPUNode
}

// Reconcile implements reconcile.Reconciler.
func (r *Reconciler) Reconcile(ctx context.Context, _ ctrl.Request) (ctrl.Result, error) {
	var policies v1alpha1.GPUPolicyList
	if err := r.Client.List(ctx, &policies); err != nil || len(policies.Items) == 0 {
		return ctrl.Result{}, err
	}
	set := NewSet(policies.Items)
	nodes, err := r.gpuNodes(ctx)
	if err != nil {
		return ctrl.Result{}, err
	}
	var result ctrl.Result
	var failures []error
	for _, policy := range set {
		if policy.Status.ObservedGeneration != policy.Generation {
			result.RequeueAfter = r.pace.Round(urgentRound) // the rows have yet to hear of the edit
		}
		matched, finding := set.assess(policy, nodes)
		if finding.Reason == v1alpha1.ReasonPolicyAccepted {
			finding = cmp.Or(set.driverProgress(policy.GPUPolicy, nodes), set.runtimeProgress(policy.GPUPolicy, nodes), set.gpuProgress(policy.GPUPolicy, nodes), finding)
		}
		wanted := policy.DeepCopy()
		wanted.Status.ObservedGeneration, wanted.Status.MatchedNodes = policy.Generation, int32(matched)
		wanted.Status.Halt = cmp.Or(standingHalt(policy.GPUPolicy), newHalt(policy.GPUPolicy, nodes))
		diagnose.SetConditions(&wanted.Status.Conditions, diagnose.Word(finding), policy.Generation)
		if !equality.Semantic.DeepEqual(wanted.Status, policy.Status) {
			failures = append(failures, client.IgnoreNotFound(r.Client.Status().Patch(ctx, wanted, client.MergeFrom(policy.GPUPolicy))))
		}
	}
	if err := errors.Join(failures...); err != nil {
		return ctrl.Result{}, err
	}
	return result, nil
}

func (r *Reconciler) gpuNodes(ctx context.Context) ([]gpuNode, error) {
	rows, err := reconciling.GPUNodes(ctx, r.Client)
	if err != nil {
		return nil, err
	}
	r.pace.Saw(len(rows))
	nodes := make([]gpuNode, 0, len(rows))
	for _, row := range rows {
		if len(row.Status.GPUs) == 0 {
			continue
		}
		var node corev1.Node
		if err := r.Client.Get(ctx, client.ObjectKey{Name: row.Name}, &node, client.UnsafeDisableDeepCopy); client.IgnoreNotFound(err) != nil {
			return nil, err
		} else if err == nil {
			nodes = append(nodes, gpuNode{row.Name, gpulabels.Unshared(node.Labels, &row.Status.Report), row})
		}
	}
	slices.SortFunc(nodes, func(a, b gpuNode) int { return strings.Compare(a.name, b.name) })
	return nodes, nil
}

// assess counts a policy's nodes, and finds the first way in which it does not do what it says.
func (s Set) assess(policy compiled, nodes []gpuNode) (matched int, finding *v1alpha1.Finding) {
	if policy.invalid != nil {
		return 0, diagnose.New(v1alpha1.ReasonInvalidSelector, "spec.nodeSelector is not valid: %v", policy.invalid)
	}
	governsGPUs, used := false, make([]bool, len(policy.Spec.GPUs))
	for _, node := range nodes {
		if !policy.selector.Matches(node.labels) {
			continue
		}
		matched++
		if finding == nil {
			finding = s.lostTie(policy.GPUPolicy, node)
		}
		if s.source(gpusSection, node.labels) != policy.GPUPolicy {
			continue
		}
		governsGPUs = true
		for i := range node.row.Status.GPUs {
			if at := v1alpha1.RuleFor(policy.Spec.GPUs, &node.row.Status.GPUs[i]); at >= 0 {
				used[at] = true
			}
		}
	}
	if unused := slices.Index(used, false); finding == nil && governsGPUs && unused >= 0 {
		finding = diagnose.New(v1alpha1.ReasonRuleUnmatched, "spec.gpus[%d] is the first match for no GPU", unused)
	}
	if finding == nil {
		finding = diagnose.New(v1alpha1.ReasonPolicyAccepted, "Matches %s", text.Count(matched, "GPU node"))
	}
	return matched, finding
}

func (s Set) lostTie(policy *v1alpha1.GPUPolicy, node gpuNode) *v1alpha1.Finding {
	for _, section := range sections {
		if !section.isSet(&policy.Spec) {
			continue
		}
		if winner := s.source(section, node.labels); winner != policy && winner.Spec.Priority == policy.Spec.Priority {
			return diagnose.New(v1alpha1.ReasonPriorityTie, "Node %s takes spec.%s from policy %s, which has the same priority and comes first by name",
				node.name, section.name, winner.Name)
		}
	}
	return nil
}
