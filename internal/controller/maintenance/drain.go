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
	"github.com/gpuwright/gpuwright/internal/controller/readiness"
	"github.com/gpuwright/gpuwright/internal/diagnose"
	"github.com/gpuwright/gpuwright/internal/text"
	"github.com/gpuwright/gpuwright/internal/workload"
)

// DrainPoll is how often a draining node's pods are listed. No cache holds the pods of others.
const DrainPoll = 3 * time.Second

// Drainer clears a node of its GPU pods. It never cordons: the GPUs are withheld instead, so other pods come and go as ever.
type Drainer struct {
	Client client.Client
	Live   client.Reader
}

func granted(row *v1alpha1.GPUNode, phases ...v1alpha1.MaintenancePhase) bool {
	return row.Status.Maintenance.In(phases...) && row.Spec.Maintenance.Allows(row.Status.Maintenance.ID)
}

func offersGPUs(node *corev1.Node) bool {
	allocatable := node.Status.Allocatable[v1alpha1.ResourceGPU]
	return !allocatable.IsZero()
}

// NeedsTaint is true while the scheduler would still bind pods to GPUs that the kubelet refuses to give out.
func NeedsTaint(node *corev1.Node, row *v1alpha1.GPUNode) bool {
	return granted(row, v1alpha1.MaintenanceRequested, v1alpha1.MaintenanceDraining) && offersGPUs(node)
}

// SetTaint puts the taint on a Node, or takes it off.
func SetTaint(node *corev1.Node, wanted bool) {
	ours := func(taint corev1.Taint) bool { return taint.Key == v1alpha1.TaintMaintenance }
	if !wanted {
		node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, ours)
	} else if !slices.ContainsFunc(node.Spec.Taints, ours) {
		node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: v1alpha1.TaintMaintenance, Effect: corev1.TaintEffectNoSchedule})
	}
}

// Drain takes the next step on a node whose turn it is. It says what the node waits for, if that is known here.
func (d *Drainer) Drain(ctx context.Context, node *corev1.Node, row *v1alpha1.GPUNode, mode v1alpha1.DrainMode) (drained bool, waiting *v1alpha1.Finding, err error) {
	// Before the kubelet has withdrawn the GPUs, an evicted pod's successor would come straight back.
	if !granted(row, v1alpha1.MaintenanceDraining) || row.Spec.Maintenance.DrainedRound == row.Status.Maintenance.Round ||
		!readiness.ReportIsCurrent(node, row) || offersGPUs(node) {
		return false, nil, nil
	}
	pods, err := workload.GPUPods(ctx, d.Live, node.Name)
	if err != nil || len(pods) == 0 {
		return err == nil, nil, err
	}
	var names []string
	for i := range pods {
		pod := &pods[i]
		name := workload.Name(pod)
		if mode != v1alpha1.DrainWait && pod.DeletionTimestamp == nil {
			if err := Evict(ctx, d.Client, pod); err != nil {
				name += fmt.Sprintf(" (not evicted: %s)", refusalOf(err))
			}
		}
		names = append(names, name)
	}
	what := "to go"
	if mode == v1alpha1.DrainWait {
		what = "to end"
	}
	return false, diagnose.New(v1alpha1.ReasonDraining, "The GPUs are withheld for %s, which waits for %s %s: %s",
		row.Status.Maintenance.Purpose, text.Count(len(pods), "pod"), what, text.Some(names)), nil
}

// Evict goes through the Eviction API, which keeps to disruption budgets.
func Evict(ctx context.Context, cluster client.Client, pod *corev1.Pod) error {
	if _, static := pod.Annotations[corev1.MirrorPodAnnotationKey]; static {
		return errors.New("it is a static pod")
	}
	// A StatefulSet's next pod has the same name.
	eviction := &policyv1.Eviction{DeleteOptions: &metav1.DeleteOptions{Preconditions: &metav1.Preconditions{UID: &pod.UID}}}
	if err := cluster.SubResource("eviction").Create(ctx, pod, eviction); !apierrors.IsConflict(err) {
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
