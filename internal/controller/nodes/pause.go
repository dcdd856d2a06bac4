package nodes

import (
	"cmp"
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/cluster/gpupods"
	"github.com/gpuwright/gpuwright/internal/cluster/nodemarks"
	"github.com/gpuwright/gpuwright/internal/controller/maintenance"
	"github.com/gpuwright/gpuwright/internal/controller/reconciling"
	"github.com/gpuwright/gpuwright/internal/model/readiness"
)

const (
	// schedulerLag is what the scheduler is given to see a change to a Node, and to finish the bindings that it had begun.
	schedulerLag = time.Second
	// admissionPatience bounds the wait for a pod that its kubelet does not take up, such as one whose claim is refused.
	admissionPatience = 12 * time.Second
	// kubeletRetry covers a kubelet that tries a claim again, after 60 to 90 s, or that watches its pods again after an outage.
	kubeletRetry  = 2 * time.Minute
	admissionPoll = time.Second / 4
	// longestPause frees a node whose agent has not come back.
	longestPause = time.Minute
)

// pause is how far the controller has come with a node's request. After a restart it begins again.
type pause struct {
	request string
	// began is when the node was tainted, and quiet when the scheduler was last told something new.
	began, quiet time.Time
}

// pauseState is what a node's request comes to in one reconcile.
type pauseState struct {
	// active is true while the node is to get no new pods.
	active bool
	// granted is the request's ID, once the agent may go on.
	granted string
	again   time.Duration
}

// pauseScheduling answers an agent's request. The taint stops the scheduler whatever the kubelet writes next. Allocatable is then set to zero,
// for the pods that tolerate every taint, although the kubelet may overwrite that at any moment.
func (r *Reconciler) pauseScheduling(ctx context.Context, node *corev1.Node, gpuNode *v1alpha1.GPUNode) (state pauseState, err error) {
	request, now := gpuNode.Status.PauseRequest, r.Now()
	stored, known := r.pauses.Load(node.Name)
	current, _ := stored.(pause)
	switch {
	case request == nil && known:
		r.pauses.Delete(node.Name)
		// The report that ends a pause is fresh, so the queue need not wait for the kubelet's next status update.
		return state, r.setAllocatable(ctx, node, registered(node, gpuNode))
	case request == nil:
		return state, nil
	case request.Replacement && gpuNode.Status.StandsAside():
		return pauseState{granted: request.ID}, nil
	case current.request != request.ID:
		if waits, err := r.replacementWaits(ctx, gpuNode); waits || err != nil {
			return pauseState{again: maintenance.DrainPoll}, err
		}
		current = pause{request.ID, now, now}
	case now.Sub(current.began) > longestPause:
		return state, nil
	}

	defer func() { r.pauses.Store(node.Name, current) }()
	state = pauseState{active: true, again: longestPause + time.Second - now.Sub(current.began)}
	if !nodemarks.Tainted(node) {
		if err := r.editNode(ctx, node, func(node *corev1.Node) { nodemarks.SetTaint(node, true) }); err != nil {
			return state, err
		}
		current.quiet = r.Now()
	}
	if gpuNode.Status.Paused() {
		state.granted = request.ID
		return state, r.setAllocatable(ctx, node, withoutDevices(node, gpuNode))
	}
	if wait := schedulerLag - now.Sub(current.quiet); wait > 0 {
		return pauseState{active: true, again: wait}, nil
	}
	pods, err := gpupods.GPUPods(ctx, r.Drainer.Live, node.Name)
	// A new agent will serve the pod as well as the old one, whereas a change may take its device away.
	awaited := func(pod corev1.Pod) bool {
		return awaitsDevices(pod) && (now.Sub(current.began) < admissionPatience || !request.Replacement && now.Sub(boundAt(&pod)) < kubeletRetry)
	}
	if err != nil || slices.ContainsFunc(pods, awaited) {
		return pauseState{active: true, again: admissionPoll}, err
	}
	// This comes last, because the kubelet also checks a pod against allocatable when it admits it.
	if zeros := withoutDevices(node, gpuNode); len(zeros) > 0 {
		err := r.setAllocatable(ctx, node, zeros)
		current.quiet = r.Now()
		return pauseState{active: true, again: schedulerLag}, err
	}
	state.granted = request.ID
	return state, nil
}

func boundAt(pod *corev1.Pod) (at time.Time) {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled {
			at = condition.LastTransitionTime.Time
		}
	}
	return at
}

// awaitsDevices reports whether a pod is bound and has yet to be given its devices. A claim's are prepared just before the sandbox is made.
func awaitsDevices(pod corev1.Pod) bool {
	hasSandbox := slices.ContainsFunc(pod.Status.Conditions, func(condition corev1.PodCondition) bool {
		return condition.Type == corev1.PodReadyToStartContainers && condition.Status == corev1.ConditionTrue
	})
	usesClaims := len(pod.Spec.ResourceClaims) > 0 || pod.Status.ExtendedResourceClaimStatus != nil
	return pod.DeletionTimestamp == nil && (pod.Status.StartTime == nil || usesClaims && !hasSandbox && pod.Status.Phase == corev1.PodPending)
}

// replacementWaits stops a rollout of agents that fail once they have taken over, which the DaemonSet does not count.
// Such an agent never withdraws its request, so at most a quarter of the nodes may have one that has been answered.
func (r *Reconciler) replacementWaits(ctx context.Context, gpuNode *v1alpha1.GPUNode) (bool, error) {
	if !gpuNode.Status.PauseRequest.Replacement || gpuNode.Status.Paused() {
		return false, nil
	}
	gpuNodes, err := reconciling.GPUNodes(ctx, r.Client)
	replacing := 0
	for _, other := range gpuNodes {
		if request := other.Status.PauseRequest; request != nil && request.Replacement && other.Name != gpuNode.Name {
			_, begun := r.pauses.Load(other.Name)
			switch ready := cmp.Or(meta.FindStatusCondition(other.Status.Conditions, v1alpha1.ConditionReady), &metav1.Condition{}); v1alpha1.Reason(ready.Reason) {
			case v1alpha1.ReasonNodeNotReady, v1alpha1.ReasonNodeExcluded: // which is not the new agent's doing
			case v1alpha1.ReasonWaitingForAgent, v1alpha1.ReasonPodFailing: // its pause may have run out under an earlier controller
				replacing++
			default:
				if begun || other.Status.Paused() {
					replacing++
				}
			}
		}
	}
	return replacing*4 >= len(gpuNodes), err
}

// withoutDevices has a zero for each GPU resource that the scheduler can still give out, unless that is another plugin's.
func withoutDevices(node *corev1.Node, gpuNode *v1alpha1.GPUNode) readiness.Counts {
	zeros := readiness.Counts{}
	for name := range readiness.Advertised(node, gpuNode) {
		if name != v1alpha1.DRADriver && !gpuNode.Status.StandsAside() {
			zeros[name] = 0
		}
	}
	return zeros
}
