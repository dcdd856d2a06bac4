package nodes

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/controller/labels"
	"github.com/gpuwright/gpuwright/internal/controller/runtimeclass"
	"github.com/gpuwright/gpuwright/internal/diagnose"
	"github.com/gpuwright/gpuwright/internal/platform/distribution"
	"github.com/gpuwright/gpuwright/internal/text"
)

// maxEventNote is the events API's limit, in bytes.
const maxEventNote = 1024

// writeVerdict sets the row's conditions and summary, and tells the Node of a change that is more than waiting.
func (r *Reconciler) writeVerdict(ctx context.Context, node *corev1.Node, row *v1alpha1.GPUNode, finding *v1alpha1.Finding) error {
	class, err := runtimeclass.Get(ctx, r.Client)
	if err != nil {
		return err
	}
	on := distribution.OfNode(node, &row.Status.Report)
	outcome := diagnose.Word(finding, on)
	wanted := row.DeepCopy()
	wanted.Status.ObservedGeneration = row.Generation
	diagnose.SetConditions(&wanted.Status.Conditions, outcome, row.Generation)
	broken := runtimeclass.Assess(class, row.Status.Runtime)
	diagnose.SetWhile(broken != nil, &wanted.Status.Conditions, v1alpha1.ConditionRuntimeClassBroken,
		diagnose.Word(cmp.Or(broken, &v1alpha1.Finding{}), on), row.Generation)
	if len(row.Status.GPUs) > 0 || row.Status.Summary != nil {
		wanted.Status.Summary = summarize(&row.Status.Report, finding)
	}
	if equality.Semantic.DeepEqual(wanted.Status.Verdict, row.Status.Verdict) {
		return nil
	}
	if err := r.Client.Status().Patch(ctx, wanted, lockedMergeFrom(row)); err != nil {
		return err
	}

	state, message := outcome.State, outcome.Message
	before := meta.FindStatusCondition(row.Status.Conditions, v1alpha1.ConditionReady)
	if state == diagnose.Waiting || before != nil && before.Message == message {
		return nil
	}
	eventType := corev1.EventTypeNormal
	if state == diagnose.Failed || row.Status.Count(v1alpha1.GPUUnhealthy) > 0 {
		eventType = corev1.EventTypeWarning
	}
	r.Recorder.Eventf(node, nil, eventType, string(finding.Reason), "CheckGPUs", "%s", strings.ToValidUTF8(message[:min(len(message), maxEventNote)], ""))
	return nil
}

func summarize(report *v1alpha1.Report, finding *v1alpha1.Finding) *v1alpha1.Summary {
	offered := 0
	if finding.Reason == v1alpha1.ReasonGPUsReady {
		offered = report.Count(v1alpha1.GPUHealthy)
	}
	gpu, _ := labels.Representative(report.GPUs)
	return &v1alpha1.Summary{GPUs: fmt.Sprintf("%d/%d", offered, len(report.GPUs)), Product: text.Line(gpu.Product, 128)}
}
