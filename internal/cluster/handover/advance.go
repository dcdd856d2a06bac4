package handover

import (
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/model/distro"
	"github.com/gpuwright/gpuwright/internal/model/readiness"
)

// MayHaveOperands spares most nodes a listing of their pods. NVIDIA's labels alone prove nothing, as they outlast the operator.
func (r *Record) MayHaveOperands(node *corev1.Node, gpuNode *v1alpha1.GPUNode) bool {
	if r.Unmoved() {
		return node.Labels[labelPlugin] == on || paused(node.Labels[labelPlugin]) || node.Labels[labelDriver] == on
	}
	// A retirement is over when the agent has been told so.
	return r.Stage != Retired || gpuNode.Spec.Handover != v1alpha1.NodeHandover{Change: r.change()}
}

// Advance takes the next step toward the goal, if the node is ready for it, by editing the Node's labels and record.
func (r *Record) Advance(node *corev1.Node, gpuNode *v1alpha1.GPUNode, operands *Operands, now time.Time) {
	if r.Goal == WithNVIDIA {
		r.handBack(node, gpuNode)
	} else {
		r.takeOver(node, gpuNode, operands, now)
	}
	// At each step, since NVIDIA's driver manager writes back the values that it read when it started.
	switch r.Stage {
	case Retired:
		r.turnOff(&node.ObjectMeta, baseLabels)
		fallthrough
	case TakingOver, TakenOver:
		r.turnOff(&node.ObjectMeta, servingLabels)
		r.DriverPod = r.DriverPod || operands.Driver != nil
	}
	r.Write(&node.ObjectMeta)
}

func (r *Record) takeOver(node *corev1.Node, gpuNode *v1alpha1.GPUNode, operands *Operands, now time.Time) {
	switch {
	case r.Stage == WithNVIDIA, r.Stage == HandingBack:
		r.Stage = TakingOver
	case !answered(node, gpuNode):
	case r.Stage == TakingOver && !gpuNode.Status.StandsAside():
		r.Stage, r.TakenOverAt = TakenOver, metav1.NewTime(now)
	case r.Stage == TakenOver && r.Goal == Retired:
		request := gpuNode.Status.Handover
		cleared := request.In(v1alpha1.MaintenanceWorking) && request.ID == r.change() && gpuNode.Spec.Maintenance.Allows(request.ID)
		if cleared || !operands.Disruptive() && !borrows(&gpuNode.Status.Report) {
			r.Stage = Retired
		}
	}
}

// handBack has our plugin leave before NVIDIA's comes. A kubelet that had both would drop theirs when ours next stopped.
func (r *Record) handBack(node *corev1.Node, gpuNode *v1alpha1.GPUNode) {
	otherPlugin := answered(node, gpuNode) && gpuNode.Status.BlockedBy(v1alpha1.ReasonRivalPlugin)
	withdrawn := len(readiness.Advertised(node, gpuNode)) == 0
	switch step := gpuNode.Spec.Handover.Step; {
	case r.Stage == WithNVIDIA:
	case r.Stage == HandingBack:
		if otherPlugin {
			r.Stage = WithNVIDIA
		}
	// This needs no answer, so that a node whose agent is broken can go back.
	case step == v1alpha1.HandoverStandAside && (withdrawn || otherPlugin) && !r.ReplacedDriver(),
		step == v1alpha1.HandoverRelease && withdrawn && answered(node, gpuNode) && gpuNode.Status.BlockedBy(v1alpha1.ReasonLeftToNVIDIA):
		r.restore(&node.ObjectMeta)
		r.Stage = HandingBack
	}
}

func answered(node *corev1.Node, gpuNode *v1alpha1.GPUNode) bool {
	return readiness.ReportIsCurrent(node, gpuNode) && gpuNode.Status.Agent.ObservedGeneration == gpuNode.Generation
}

func borrows(report *v1alpha1.Report) bool {
	return report.Driver != nil && report.Driver.Source == v1alpha1.DriverFromNVIDIA
}

func (r *Record) change() string { return v1alpha1.Fingerprint(r.Goal, r.Attempt) }

// Spec returns the agent's part in the present stage.
func (r *Record) Spec(node *corev1.Node, gpuNode *v1alpha1.GPUNode, operands *Operands) v1alpha1.NodeHandover {
	// Their pod is away for a moment whenever it is replaced.
	spec := v1alpha1.NodeHandover{DriverPod: operands.Driver != nil || r.DriverPod && node.Labels[labelDriver] == on}
	spec.TakingOver = r.Stage == TakingOver
	switch {
	case r.Unmoved():
		spec.PlatformPlugin = distro.BringsPlugin(node.Labels)
		if operands.Plugin != nil || paused(node.Labels[labelPlugin]) && len(operands.Serving)+len(operands.Base) > 0 {
			spec.Step = v1alpha1.HandoverStandAside
		}
	case r.Goal == WithNVIDIA && (r.ReplacedDriver() || r.Stage == HandingBack && gpuNode.Spec.Handover.Step == v1alpha1.HandoverRelease):
		spec.Step, spec.Change = v1alpha1.HandoverRelease, r.change()
	case r.Goal == WithNVIDIA, r.Goal == TakenOver && r.Stage == TakenOver && r.DriverPod && unloading(node.Labels):
		spec.Step = v1alpha1.HandoverStandAside
	case r.Goal == Retired && r.Stage != TakingOver:
		if spec.Change = r.change(); operands.Disruptive() || r.Stage == TakenOver && borrows(&gpuNode.Status.Report) {
			spec.Step = v1alpha1.HandoverRetire
		}
	}
	return spec
}

// NeedsTaint is true between two plugins, when the kubelet would fail a GPU pod. It ends before NVIDIA's pods have to be scheduled.
func (r *Record) NeedsTaint() bool {
	return r.Stage == TakingOver || r.Goal == WithNVIDIA && (r.Stage == TakenOver || r.Stage == Retired && !r.DriverPod)
}
