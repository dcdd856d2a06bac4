package nodes

import (
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/cluster/nodemarks"
	"github.com/gpuwright/gpuwright/internal/model/gpuresources"
)

// briefWait covers the 10 s that a kubelet may take to advertise the GPUs.
const briefWait = 15 * time.Second

// startingWait is what a node that has never been ready waits for.
type startingWait struct {
	reason v1alpha1.Reason
	since  time.Time
}

func partOfEveryStart(reason v1alpha1.Reason) bool {
	return reason == v1alpha1.ReasonNodeNotReady || reason == v1alpha1.ReasonWaitingForAgent || reason == v1alpha1.ReasonWaitingForKubelet
}

// hadAnotherPlugin is true of a node that names GPUs before our agent has run there. Its kubelet may have
// failed pods since, and a GPUNode with no verdict is not swept.
func hadAnotherPlugin(node *corev1.Node, gpuNode *v1alpha1.GPUNode) bool {
	return gpuNode.Status.Agent == nil && slices.ContainsFunc(slices.Collect(maps.Keys(node.Status.Allocatable)), gpuresources.NamesOn().Has)
}

// holdVerdict returns how much longer to leave a new node's GPUNode as it is. Such a node goes through several waits
// within seconds, and to tell of each would double the writes that it costs.
func (r *Reconciler) holdVerdict(node *corev1.Node, gpuNode *v1alpha1.GPUNode, found *assessment) time.Duration {
	shown := meta.FindStatusCondition(gpuNode.Status.Conditions, v1alpha1.ConditionReady)
	isNew := gpuNode.Status.ReadyBootID == "" && (shown == nil && !hadAnotherPlugin(node, gpuNode) || shown != nil && partOfEveryStart(v1alpha1.Reason(shown.Reason)))
	if !isNew || !partOfEveryStart(found.ready.Reason) || gpuNode.Spec.Maintenance != nil || found.due != nil || gpuNode.Status.PauseRequest != nil || nodemarks.Tainted(node) {
		r.starting.Delete(gpuNode.Name)
		return 0
	}
	now := r.Now()
	noted, _ := r.starting.Load(gpuNode.Name)
	wait, _ := noted.(startingWait)
	if wait.reason != found.ready.Reason {
		wait = startingWait{found.ready.Reason, now}
		r.starting.Store(gpuNode.Name, wait)
	}
	return briefWait - now.Sub(wait.since)
}
