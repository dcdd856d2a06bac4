package maintenance

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/base/text"
	"github.com/gpuwright/gpuwright/internal/cluster/gpupods"
	"github.com/gpuwright/gpuwright/internal/model/gpuresources"
	"github.com/gpuwright/gpuwright/internal/model/operation"
)

// terminationSlack is what a kubelet gets, beyond a pod's grace period, to end it.
const terminationSlack = time.Minute

// victim is a pod that has to go before an operation.
type victim struct {
	*corev1.Pod
	fate  operation.Fate
	after time.Duration
	// sparedBy is the field of the policy that protects it, if any.
	sparedBy string
	// afterGPUPods is true of a pod without a GPU while pods with one remain, which may take days.
	afterGPUPods bool
	// obstacle is why it cannot be evicted, once that has been found.
	obstacle string
}

// affected returns the pods that have to go.
func (d *Drainer) affected(ctx context.Context, gpuNode *v1alpha1.GPUNode, op operation.Operation, rules *v1alpha1.MaintenancePolicy) (victims []*victim, err error) {
	// Such a pod is the successor of one that has gone, and to evict it too would never end. Both times are by the node's clock.
	cameSince := func(pod *corev1.Pod) bool {
		return op.Round != 0 && (pod.Status.StartTime == nil || pod.Status.StartTime.UnixMilli() > op.Round)
	}
	add := func(pod *corev1.Pod, hasGPU, afterGPUPods bool) {
		fate, after := operation.FateOf(pod, hasGPU, rules)
		victims = append(victims, &victim{Pod: pod, fate: fate, after: after, sparedBy: operation.SparedBy(pod, rules), afterGPUPods: afterGPUPods})
	}
	withGPU, err := gpupods.GPUPods(ctx, d.Live, gpuNode.Name)
	if op.Reach() == operation.GPUPods {
		withGPU = slices.DeleteFunc(withGPU, func(pod corev1.Pod) bool { return gpuresources.OnlyForVMs(&pod, gpuNode) })
	}
	for i := range withGPU {
		if pod := &withGPU[i]; op.Reach() != operation.NamedPods || slices.Contains(op.Pods, gpupods.Name(pod)) && !cameSince(pod) {
			add(pod, true, false)
		}
	}
	if err != nil || op.Reach() != operation.AllPods {
		return victims, err
	}
	all, err := gpupods.Pods(ctx, d.Live, gpuNode.Name)
	for i := range all {
		pod := &all[i]
		hasGPU := slices.ContainsFunc(withGPU, func(other corev1.Pod) bool { return other.UID == pod.UID })
		if !hasGPU && pod.Namespace != d.Namespace && !operation.BoundToNode(pod) && !cameSince(pod) {
			add(pod, false, len(withGPU) > 0)
		}
	}
	return victims, err
}

// evict evicts the pods that are due. A drain that is given up should have cost no work, so it evicts none
// while any pod would be refused, and the pods that lose work go only after the others.
func (d *Drainer) evict(ctx context.Context, victims []*victim, current *drain) (result step) {
	waited := time.Since(current.roundBegan)
	due := slices.DeleteFunc(slices.Clone(victims), func(v *victim) bool {
		return v.DeletionTimestamp != nil || v.afterGPUPods || v.fate == operation.Awaited || waited < v.after
	})
	if cheap := slices.DeleteFunc(slices.Clone(due), func(v *victim) bool { return operation.LosesWork(v.Pod) }); len(cheap) > 0 {
		due = cheap // which may use up a budget, so the others wait for the next look
	}
	if result.blocked = len(due) > 0 && d.findObstacles(ctx, victims); !result.blocked {
		for _, v := range due {
			if err := Evict(ctx, d.Client, v.Pod); err != nil {
				v.obstacle, result.blocked = refusalOf(err), true
				break
			}
			current.unblocked, current.evictedJob = time.Now(), current.evictedJob || operation.LosesWork(v.Pod)
			v.DeletionTimestamp = new(metav1.Now())
		}
	}

	var refused, names []string
	verb := "to go"
	result.finishing = true
	for _, v := range victims {
		name, leaving := gpupods.Name(v.Pod), v.DeletionTimestamp != nil && time.Since(v.DeletionTimestamp.Time) < terminationSlack
		switch {
		case v.obstacle != "":
			refused, result.finishing = append(refused, fmt.Sprintf("%s (not evicted: %s)", name, v.obstacle)), false
			continue
		case v.afterGPUPods:
			continue
		case leaving:
		case v.DeletionTimestamp != nil:
			name, result.blocked = name+" (does not terminate)", true
		case v.fate == operation.Awaited:
			verb = "to end"
		case waited < v.after:
			name += fmt.Sprintf(" (given %s to finish)", text.Duration(v.after))
		}
		names, result.finishing = append(names, name), result.finishing && leaving
	}
	names = append(refused, names...)
	result.awaited = fmt.Sprintf("%s %s: %s", text.Count(len(names), "pod"), verb, text.Some(names))
	return result
}

// findObstacles notes on each pod why it could not be evicted, and reports whether there is such a pod. It evicts none.
func (d *Drainer) findObstacles(ctx context.Context, victims []*victim) (found bool) {
	for _, v := range victims {
		switch {
		case v.DeletionTimestamp != nil || v.fate == operation.Awaited:
		case v.fate == operation.Spared:
			v.obstacle = "the policy has " + v.sparedBy
		default:
			if err := Evict(ctx, d.Client, v.Pod, client.DryRunAll); err != nil {
				v.obstacle = refusalOf(err)
			}
		}
		found = found || v.obstacle != ""
	}
	return found || d.findSharedBudget(ctx, victims)
}

// findSharedBudget is for a budget that allows each of several evictions, and not all of them.
func (d *Drainer) findSharedBudget(ctx context.Context, victims []*victim) (found bool) {
	costly := slices.DeleteFunc(slices.Clone(victims), func(v *victim) bool {
		return v.DeletionTimestamp != nil || v.fate != operation.Evicted || !operation.LosesWork(v.Pod)
	})
	byNamespace := map[string][]*corev1.Pod{}
	for _, v := range costly {
		byNamespace[v.Namespace] = append(byNamespace[v.Namespace], v.Pod)
	}
	for namespace, pods := range byNamespace {
		if len(pods) == 1 {
			continue
		}
		var budgets policyv1.PodDisruptionBudgetList
		err := d.Live.List(ctx, &budgets, client.InNamespace(namespace))
		for _, v := range costly {
			if name := operation.BlockingBudget(v.Pod, pods, budgets.Items); name != "" {
				v.obstacle, found = "the disruption budget "+name+" allows only some of the node's jobs to go", true
			} else if err != nil && v.Namespace == namespace {
				v.obstacle, found = err.Error(), true
			}
		}
	}
	return found
}

// MayRetry reports whether a drain that was given up has a chance now. It evicts nothing.
func (d *Drainer) MayRetry(ctx context.Context, gpuNode *v1alpha1.GPUNode, op operation.Operation, rules *v1alpha1.MaintenancePolicy) (bool, error) {
	if op.Reach() == operation.NoPods {
		return true, nil
	}
	victims, err := d.affected(ctx, gpuNode, op, rules)
	if err != nil || gpuNode.Status.DeferralOf(op.ID).Abandoned && len(victims) > 0 {
		return false, err
	}
	return !d.findObstacles(ctx, victims), nil
}

// Evict goes through the Eviction API, which keeps to disruption budgets.
func Evict(ctx context.Context, cluster client.Client, pod *corev1.Pod, options ...client.SubResourceCreateOption) error {
	if _, static := pod.Annotations[corev1.MirrorPodAnnotationKey]; static {
		return errors.New("it is a static pod")
	}
	// A StatefulSet's next pod has the same name.
	eviction := &policyv1.Eviction{DeleteOptions: &metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &pod.UID}}}
	if err := cluster.SubResource("eviction").Create(ctx, pod, eviction, options...); !apierrors.IsConflict(err) {
		return client.IgnoreNotFound(err)
	}
	return nil
}

func refusalOf(err error) string {
	if cause, found := apierrors.StatusCause(err, policyv1.DisruptionBudgetCause); found {
		return cause.Message
	}
	return err.Error()
}
