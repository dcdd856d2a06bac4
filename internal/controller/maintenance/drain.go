package maintenance

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/base/text"
	"github.com/gpuwright/gpuwright/internal/cluster/gpupods"
	"github.com/gpuwright/gpuwright/internal/model/budget"
	"github.com/gpuwright/gpuwright/internal/model/findings"
	"github.com/gpuwright/gpuwright/internal/model/readiness"
)

// DrainPoll is how often a draining node's pods are listed. No cache holds the pods of others.
const DrainPoll = 3 * time.Second

// JobGrace is how long a drain waits for a pod that ends by itself, since an eviction counts against its Job's backoffLimit.
const JobGrace = time.Minute

// Drainer clears a node of the pods that a maintenance would disrupt. It never cordons: the GPUs are withheld instead, so other pods come and go as ever.
type Drainer struct {
	Client client.Client
	Live   client.Reader
	// Namespace is gpuwright's, whose pods see a reboot through.
	Namespace string

	// rounds has the seenRound of each node that has been drained.
	rounds sync.Map
}

type seenRound struct {
	round int64
	at    time.Time
}

// NeedsTaint is true during a maintenance that would disturb a new pod, although that pod does not get a withheld GPU from the kubelet.
func NeedsTaint(gpuNode *v1alpha1.GPUNode) bool {
	request := budget.Granted(gpuNode)
	// A claim stays allocated while it has a pod, so an evicted one's successor would join it on the withheld GPU.
	// A container that starts just as its runtime restarts can stay stuck.
	return request.In(v1alpha1.MaintenanceRequested, v1alpha1.MaintenanceDraining, v1alpha1.MaintenanceWorking) && !gpuNode.Status.BlockedBy(v1alpha1.ReasonRivalPlugin) &&
		(budget.ReachOf(gpuNode, request) == budget.AllPods || budget.ReachOf(gpuNode, request) == budget.NoPods || gpuNode.Status.DRA != nil)
}

func stillAdvertised(node *corev1.Node, gpuNode *v1alpha1.GPUNode, request *v1alpha1.Maintenance) bool {
	var staying readiness.Counts
	if budget.ReachOf(gpuNode, request) == budget.NamedPods {
		staying = readiness.AtMost(&gpuNode.Status.Report)
	}
	return readiness.Advertised(node, gpuNode).Exceeds(staying)
}

// inGrace reports whether a drain is young enough to leave alone the pods that end by themselves. It goes by our own clock.
func (d *Drainer) inGrace(node string, round int64) bool {
	stored, _ := d.rounds.Load(node)
	seen, _ := stored.(seenRound)
	if seen.round != round || seen.at.IsZero() {
		seen = seenRound{round, time.Now()}
		d.rounds.Store(node, seen)
	}
	return time.Since(seen.at) < JobGrace
}

func endsByItself(pod *corev1.Pod) bool { return pod.Spec.RestartPolicy != corev1.RestartPolicyAlways }

// awaitQuiet is for a restart of the runtime, which evicts nothing. A kubelet that restarts with it fails each GPU pod
// whose containers are not running when it returns, so pods get the same time to start or to finish.
func (d *Drainer) awaitQuiet(ctx context.Context, gpuNode *v1alpha1.GPUNode, request *v1alpha1.Maintenance) (quiet bool, waiting *v1alpha1.Finding, err error) {
	pods, err := gpupods.GPUPods(ctx, d.Live, gpuNode.Name)
	pods = slices.DeleteFunc(pods, func(pod corev1.Pod) bool { return !endsByItself(&pod) && pod.Status.Phase == corev1.PodRunning })
	if err != nil || len(pods) == 0 || !d.inGrace(gpuNode.Name, request.Round) {
		return err == nil, nil, err
	}
	return false, findings.New(v1alpha1.ReasonDraining, "Before %s, %s get up to %.0f s to start or to finish", request.Purpose, text.Count(len(pods), "GPU pod"), JobGrace.Seconds()), nil
}

// Drain takes the next step on a node that holds a grant. It says what the node waits for, if that is known here.
func (d *Drainer) Drain(ctx context.Context, node *corev1.Node, gpuNode *v1alpha1.GPUNode, mode v1alpha1.DrainMode) (drained bool, waiting *v1alpha1.Finding, err error) {
	request := budget.Granted(gpuNode)
	if !request.In(v1alpha1.MaintenanceDraining) || gpuNode.Spec.Maintenance.DrainedRound == request.Round || !readiness.ReportIsCurrent(node, gpuNode) {
		return false, nil, nil
	}
	if gpuNode.Status.BlockedBy(v1alpha1.ReasonRivalPlugin) { // the pods are now another plugin's
		return false, nil, nil
	}
	if budget.ReachOf(gpuNode, request) == budget.NoPods {
		return d.awaitQuiet(ctx, gpuNode, request)
	}
	// Before the kubelet has withdrawn the GPUs, an evicted pod's successor would come straight back.
	if stillAdvertised(node, gpuNode, request) {
		return false, nil, nil
	}
	pods, mode, err := d.affected(ctx, gpuNode, request, mode)
	if err != nil || len(pods) == 0 {
		return err == nil, nil, err
	}
	var names []string
	for i := range pods {
		pod := &pods[i]
		name := gpupods.Name(pod)
		switch {
		case mode == v1alpha1.DrainWait || pod.DeletionTimestamp != nil:
		case endsByItself(pod) && d.inGrace(gpuNode.Name, request.Round):
			name += fmt.Sprintf(" (given %.0f s to finish)", JobGrace.Seconds())
		default:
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
	withheld := "The GPUs are"
	if len(request.Indices) > 1 {
		withheld = "Some GPUs are"
	} else if !request.Withholds() {
		withheld = "One GPU is"
	}
	return false, findings.New(v1alpha1.ReasonDraining, "%s withheld for %s, which waits for %s %s: %s",
		withheld, request.Purpose, text.Count(len(pods), "pod"), what, text.Some(names)), nil
}

// affected returns the pods that have to go next, and how. For a reboot the other pods follow the GPU pods, which may take days.
func (d *Drainer) affected(ctx context.Context, gpuNode *v1alpha1.GPUNode, request *v1alpha1.Maintenance, mode v1alpha1.DrainMode) ([]corev1.Pod, v1alpha1.DrainMode, error) {
	pods, err := gpupods.GPUPods(ctx, d.Live, gpuNode.Name)
	// Such a pod is the successor of one that has gone, and to evict it too would never end. Both times are by the node's clock.
	cameSince := func(pod *corev1.Pod) bool {
		return pod.Status.StartTime == nil || pod.Status.StartTime.UnixMilli() > request.Round
	}
	switch reach := budget.ReachOf(gpuNode, request); {
	case reach == budget.NamedPods:
		pods = slices.DeleteFunc(pods, func(pod corev1.Pod) bool {
			return !slices.Contains(request.Pods, gpupods.Name(&pod)) || cameSince(&pod)
		})
	case reach == budget.AllPods && len(pods) == 0 && err == nil:
		pods, err = gpupods.Pods(ctx, d.Live, gpuNode.Name)
		mode, pods = v1alpha1.DrainEvict, slices.DeleteFunc(pods, func(pod corev1.Pod) bool {
			return pod.Namespace == d.Namespace || boundToNode(&pod) || cameSince(&pod)
		})
	}
	return pods, mode, err
}

// boundToNode is true of the pods that `kubectl drain` leaves too.
func boundToNode(pod *corev1.Pod) bool {
	_, static := pod.Annotations[corev1.MirrorPodAnnotationKey]
	owner := metav1.GetControllerOf(pod)
	return static || owner != nil && owner.Kind == "DaemonSet"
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
