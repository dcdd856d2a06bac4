package nodes

import (
	"cmp"
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/cluster/apiclient"
	"github.com/gpuwright/gpuwright/internal/controller/driverpods"
	"github.com/gpuwright/gpuwright/internal/model/budget"
	"github.com/gpuwright/gpuwright/internal/model/findings"
	"github.com/gpuwright/gpuwright/internal/model/policy"
	"github.com/gpuwright/gpuwright/internal/model/progress"
)

// podPoll is for what only an event tells of a driver pod.
const podPoll = 10 * time.Second

// assessment is what the controller makes of a node.
type assessment struct {
	ready *v1alpha1.Finding
	// due is set while the node has a change to make that has not begun, or has failed.
	due *v1alpha1.Finding
	// again is when to reconcile again, although nothing that we watch changes.
	again time.Duration
	// tainted is true if the node is to get no new pods, and pauseGranted is for the verdict.
	tainted      bool
	pauseGranted string
}

// requeueIn keeps the shorter wait. Zero is none.
func (a *assessment) requeueIn(wait time.Duration) {
	if wait > 0 {
		a.again = min(cmp.Or(a.again, wait), wait)
	}
}

// syncDriver keeps the node's driver pods, and puts what we know of them in the place of the agent's bare "waiting".
func (r *Reconciler) syncDriver(ctx context.Context, node *corev1.Node, gpuNode *v1alpha1.GPUNode, resolved *policy.Resolved, plan *driverpods.Plan, pods []corev1.Pod, found *assessment) error {
	refusal, err := r.Drivers.Sync(ctx, node, gpuNode, plan)
	managed := gpuNode.Status.ManagedDriver
	if err != nil || managed == nil {
		return err
	}
	whyNot := func(builds ...*v1alpha1.DriverBuild) (*v1alpha1.Finding, error) {
		for _, build := range builds {
			if build != nil && slices.Contains(managed.Pods, build.Pod) {
				found.again = podPoll
				why, err := r.Drivers.WhyNotStarted(ctx, build.Pod, pods)
				return cmp.Or(refusal, why), err
			}
		}
		return nil, nil
	}

	switch found.ready.Reason {
	case v1alpha1.ReasonWaitingForDriverPod:
		why, err := whyNot(plan.Spec.Fallback, plan.Spec.Target)
		if err != nil {
			return err
		}
		if plan.Spec.Fallback == nil {
			why = cmp.Or(why, plan.Obstacle)
		}
		found.ready = cmp.Or(why, found.ready)
	case v1alpha1.ReasonDriverNotInstalled:
		found.ready = cmp.Or(plan.Obstacle, found.ready)
	}
	if plan.Awaited {
		found.again = podPoll
	}

	switch request := budget.RequestOf(gpuNode); {
	case plan.Obstacle != nil && plan.Obstacle.Reason == v1alpha1.ReasonDriverUnavailable:
		found.due = plan.Obstacle
	case !progress.Pending(gpuNode) || request == nil:
	case request.In(v1alpha1.MaintenanceFailed):
		found.due = findings.New(v1alpha1.ReasonMaintenanceFailed, "The node has undone %s, which failed: %s", request.Purpose, cmp.Or(request.Problem, &v1alpha1.Finding{}).Evidence)
	case resolved.Halt != nil && !request.In(v1alpha1.MaintenanceWorking):
		found.due = progress.Halted(resolved.Halt)
	case request.In(v1alpha1.MaintenancePreparing) && request.Problem != nil:
		found.due = findings.FromAgent(request.Problem)
	case request.In(v1alpha1.MaintenancePreparing):
		found.due, err = whyNot(plan.Spec.Target)
		found.due = cmp.Or(found.due, findings.New(v1alpha1.ReasonMaintenanceQueued, "The node is fetching the image for %s", request.Purpose))
	case request.In(v1alpha1.MaintenanceRequested):
		found.due = r.queued(request, resolved)
	}
	return err
}

// drain clears the node of GPU pods if it holds a grant, and tells the agent when they have gone.
func (r *Reconciler) drain(ctx context.Context, node *corev1.Node, gpuNode *v1alpha1.GPUNode, mode v1alpha1.DrainMode) (*v1alpha1.GPUNode, *v1alpha1.Finding, error) {
	drained, waiting, err := r.Drainer.Drain(ctx, node, gpuNode, mode)
	if !drained {
		return gpuNode, waiting, err
	}
	wanted := gpuNode.DeepCopy()
	wanted.Spec.Maintenance.DrainedRound = budget.Granted(gpuNode).Round
	return wanted, nil, r.Writer.Patch(ctx, wanted, apiclient.LockedMergeFrom(gpuNode))
}

func (r *Reconciler) queued(request *v1alpha1.Maintenance, resolved *policy.Resolved) *v1alpha1.Finding {
	if budget.Paused(resolved.Maintenance.MaxUnavailable, r.ClusterLimit) {
		return findings.New(v1alpha1.ReasonMaintenanceQueued, "The node is ready for %s, which is paused: maxUnavailable is 0", request.Purpose)
	}
	return findings.New(v1alpha1.ReasonMaintenanceQueued, "The node waits for its turn to make %s", request.Purpose)
}
