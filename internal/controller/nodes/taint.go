package nodes

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/cluster/handover"
	"github.com/gpuwright/gpuwright/internal/cluster/nodemarks"
	"github.com/gpuwright/gpuwright/internal/controller/maintenance"
	"github.com/gpuwright/gpuwright/internal/model/findings"
	"github.com/gpuwright/gpuwright/internal/model/operation"
)

// assessTaint decides whether the node is to get new pods. One that gets none is not Ready.
func assessTaint(node *corev1.Node, gpuNode *v1alpha1.GPUNode, paused pauseState, found *assessment) {
	granted := operation.Granted(gpuNode)
	// A maintenance that has restarted the kubelet is over only when that has its GPUs again.
	returning := nodemarks.Tainted(node) && granted.In(v1alpha1.MaintenanceDone, v1alpha1.MaintenanceFailed) && partOfEveryStart(found.ready.Reason)
	forMaintenance := needsTaint(node, gpuNode)
	found.tainted, found.pauseGranted = paused.active || forMaintenance || returning, paused.granted
	switch reason := found.ready.Reason; {
	case paused.active && (reason == v1alpha1.ReasonGPUsReady || reason == v1alpha1.ReasonWaitingForKubelet):
		found.ready = findings.New(v1alpha1.ReasonSchedulingPaused, "The node gets no new pods while its agent is replaced or its GPUs change")
	case !forMaintenance || reason != v1alpha1.ReasonGPUsReady:
	case granted.Kind == nil:
		found.ready = findings.New(v1alpha1.ReasonSchedulingPaused, "The node gets no new pods while it changes device plugins")
	case granted.Kind == operation.Runtime:
		found.ready = findings.New(v1alpha1.ReasonChangingRuntime, "The node gets no new pods during %s", granted.Purpose)
	default:
		found.ready = findings.New(v1alpha1.ReasonDraining, "The node gets no new pods during %s", granted.Purpose)
	}
}

// needsTaint is false while NVIDIA's pods have to be scheduled, as they do not tolerate it.
func needsTaint(node *corev1.Node, gpuNode *v1alpha1.GPUNode) bool {
	record, err := handover.Read(&node.ObjectMeta)
	if err != nil {
		return maintenance.NeedsTaint(gpuNode)
	}
	return record.NeedsTaint() || record.Stage != handover.HandingBack && maintenance.NeedsTaint(gpuNode)
}
