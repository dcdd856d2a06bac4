package nodes

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/cluster/gpupods"
	"github.com/gpuwright/gpuwright/internal/cluster/handover"
	"github.com/gpuwright/gpuwright/internal/cluster/nodemarks"
	"github.com/gpuwright/gpuwright/internal/controller/maintenance"
	"github.com/gpuwright/gpuwright/internal/model/findings"
)

// sharing is how a node is shared with NVIDIA's operator.
type sharing struct {
	spec     v1alpha1.NodeHandover
	stage    handover.Stage
	operands handover.Operands
}

// move takes a node's next step from or to NVIDIA's operator, and leaves node up to date.
// It takes none during a pause, in which the Node advertises no GPU although our plugin may not have left.
func (r *Reconciler) move(ctx context.Context, node *corev1.Node, gpuNode *v1alpha1.GPUNode, paused bool) (*sharing, error) {
	record, err := handover.Read(&node.ObjectMeta)
	if err != nil {
		ctrl.LoggerFrom(ctx).Error(err, "leaving the node with whoever has it")
		return &sharing{spec: gpuNode.Spec.Handover}, nil
	}
	var operands handover.Operands
	if record.MayHaveOperands(node, gpuNode) {
		pods, err := gpupods.Pods(ctx, r.Drainer.Live, node.Name)
		if err != nil {
			return nil, err
		}
		operands = handover.FindOperands(pods)
	}
	if metav1.HasAnnotation(node.ObjectMeta, v1alpha1.AnnotationHandover) && !paused { // most nodes never move, and an edit copies the labels
		err = r.editNode(ctx, node, func(node *corev1.Node) {
			if record.Advance(node, gpuNode, &operands, r.Now()); record.NeedsTaint() {
				nodemarks.SetTaint(node, true)
			}
		})
	}
	return &sharing{record.Spec(node, gpuNode, &operands), record.Stage, operands}, err
}

// giveBack returns a node that gpuwright has left to NVIDIA's operator, once our plugin has gone. A retired driver pod cannot return over our driver.
func (r *Reconciler) giveBack(ctx context.Context, node *corev1.Node) error {
	if record, damaged := handover.Read(&node.ObjectMeta); damaged == nil && !record.Unmoved() && !record.ReplacedDriver() {
		pods, err := gpupods.Pods(ctx, r.Drainer.Live, node.Name)
		if err != nil || slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return v1alpha1.IsAgent(&pod) }) {
			return err
		}
		return r.editNode(ctx, node, func(node *corev1.Node) { record.Undo(&node.ObjectMeta) })
	}
	return nil
}

// assessHandover keeps an eye on NVIDIA's pods, and says that another plugin is no fault where it is the operator's.
func (r *Reconciler) assessHandover(gpuNode *v1alpha1.GPUNode, shared *sharing, found *assessment) {
	if found.ready.Reason == v1alpha1.ReasonRivalPlugin && shared.operands.Plugin != nil {
		found.ready = findings.New(v1alpha1.ReasonLeftToNVIDIA, "NVIDIA's operator serves the node. `gpuwright takeover %s` moves it", gpuNode.Name)
	}
	// No cache holds NVIDIA's pods, so nothing tells when they go.
	if report := &gpuNode.Status.Report; shared.stage == handover.TakingOver || report.BlockedBy(v1alpha1.ReasonRetiringNVIDIAPods) {
		found.again = maintenance.DrainPoll
	} else if report.BlockedBy(v1alpha1.ReasonLeftToNVIDIA) || report.BlockedBy(v1alpha1.ReasonWaitingForNVIDIADriver) {
		found.again = max(podPoll, r.pace.Round(time.Second/5)) // a whole fleet may wait so
	}
}
