package nodes

import (
	"context"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/model/readiness"
)

// kubeletCaughtUp is more than the 10 s between a kubelet's status updates.
const kubeletCaughtUp = 15 * time.Second

// lowerAllocatable tells the scheduler at once of the devices that the kubelet has lost. The kubelet would take up to 10 s,
// and meanwhile each pod that it rejected would free the missing device's place for the next.
func (r *Reconciler) lowerAllocatable(ctx context.Context, node *corev1.Node, gpuNode *v1alpha1.GPUNode, agents []corev1.Pod) error {
	counts := registered(node, gpuNode)
	agentRuns := slices.ContainsFunc(agents, func(pod corev1.Pod) bool {
		return !slices.ContainsFunc(pod.Status.ContainerStatuses, func(container corev1.ContainerStatus) bool { return container.State.Running == nil })
	})
	if agentRuns || len(counts) == 0 {
		r.agentStopped.Delete(node.Name)
	} else {
		stored, _ := r.agentStopped.LoadOrStore(node.Name, r.Now())
		if since, _ := stored.(time.Time); r.Now().Sub(since) > kubeletCaughtUp {
			return nil // whatever the Node has now is from another plugin
		}
	}
	for name, count := range counts {
		if !agentRuns {
			count, counts[name] = 0, 0
		}
		if has := node.Status.Allocatable[corev1.ResourceName(name)]; has.Value() <= int64(count) {
			delete(counts, name)
		}
	}
	return r.setAllocatable(ctx, node, counts)
}

// registered returns what the agent has told this boot's kubelet.
func registered(node *corev1.Node, gpuNode *v1alpha1.GPUNode) readiness.Counts {
	if !readiness.ReportIsCurrent(node, gpuNode) {
		return nil
	}
	return readiness.Registered(&gpuNode.Status.Report)
}

// setAllocatable changes only resources that the Node has. The kubelet writes its own count over ours at its next status update.
func (r *Reconciler) setAllocatable(ctx context.Context, node *corev1.Node, counts readiness.Counts) error {
	changed := corev1.ResourceList{}
	for name, count := range counts {
		if has, known := node.Status.Allocatable[corev1.ResourceName(name)]; known && has.Value() != int64(count) {
			changed[corev1.ResourceName(name)] = *resource.NewQuantity(int64(count), resource.DecimalSI)
		}
	}
	if len(changed) == 0 {
		return nil
	}
	wanted := node.DeepCopy()
	maps.Copy(wanted.Status.Allocatable, changed)
	if err := r.Writer.PatchStatus(ctx, wanted, client.MergeFrom(node)); err != nil {
		return err
	}
	*node = *wanted
	return nil
}
