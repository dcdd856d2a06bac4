package nodes

import (
	"cmp"
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/base/text"
	"github.com/gpuwright/gpuwright/internal/cluster/apiclient"
	"github.com/gpuwright/gpuwright/internal/controller/maintenance"
	"github.com/gpuwright/gpuwright/internal/model/budget"
	"github.com/gpuwright/gpuwright/internal/model/findings"
	"github.com/gpuwright/gpuwright/internal/model/operation"
	"github.com/gpuwright/gpuwright/internal/model/policy"
	"github.com/gpuwright/gpuwright/internal/model/readiness"
)

const (
	// deferralPoll is for the pods and disruption budgets that a deferred drain waits for, which no cache holds.
	deferralPoll    = 30 * time.Second
	longestDeferral = 6 * time.Hour
	maxEvidence     = 700
)

// operations is what one reconcile makes of a node's operations.
type operations struct {
	// gate's GPUNode has the halts and the deferral that the verdict is to get.
	gate  budget.Gate
	place budget.Place
	// draining says what the drain waits for, and again is when to look at it next.
	draining *v1alpha1.Finding
	again    time.Duration
}

// operate drains a node that holds a grant, gives up a drain that is overdue, and decides when that may be tried again.
// It returns the GPUNode as it has left it.
func (r *Reconciler) operate(ctx context.Context, node *corev1.Node, gpuNode *v1alpha1.GPUNode, resolved *policy.Resolved) (*v1alpha1.GPUNode, *operations, error) {
	next := new(*gpuNode)
	ops := &operations{gate: budget.Gate{GPUNode: next, Resolved: resolved, ClusterLimit: r.ClusterLimit, Now: r.Now()}}
	if place, known := r.Queue.Place(node.Name); known {
		ops.place, next.Status.Halts = place, place.Halts
	}
	// A report that is behind, or of a node that is blocked, may only seem to lack a request.
	var spent []v1alpha1.MaintenanceOrder
	if readiness.ReportIsCurrent(node, gpuNode) && gpuNode.Status.Agent.ObservedGeneration == gpuNode.Generation && gpuNode.Status.Blocker == nil {
		if spent = spentOrders(gpuNode); deferredOperation(gpuNode).Kind == nil {
			next.Status.Deferral = nil
		}
	}
	if err := r.reviewDeferral(ctx, ops); err != nil {
		return nil, nil, err
	}
	progress, err := r.drain(ctx, node, ops)
	if err != nil {
		return nil, nil, err
	}
	if progress.Overdue != "" {
		spent = append(spent, v1alpha1.OrderStart) // or it would end the deferral at once
	}
	if !progress.Drained && !slices.ContainsFunc(spent, func(order v1alpha1.MaintenanceOrder) bool {
		return metav1.HasAnnotation(gpuNode.ObjectMeta, string(order))
	}) {
		return gpuNode, ops, nil
	}
	wanted := gpuNode.DeepCopy()
	for _, order := range spent {
		delete(wanted.Annotations, string(order))
	}
	if progress.Drained {
		wanted.Spec.Maintenance.DrainedRound = operation.Granted(gpuNode).Round
	}
	return wanted, ops, r.Writer.Patch(ctx, wanted, apiclient.LockedMergeFrom(gpuNode))
}

// spentOrders are those that cover no pending operation. Left in place, they would apply if the same change came again.
func spentOrders(gpuNode *v1alpha1.GPUNode) []v1alpha1.MaintenanceOrder {
	pending := operation.Pending(gpuNode)
	return slices.DeleteFunc([]v1alpha1.MaintenanceOrder{v1alpha1.OrderStart, v1alpha1.OrderCancel}, func(order v1alpha1.MaintenanceOrder) bool {
		return slices.ContainsFunc(pending, func(op operation.Operation) bool { return order.Covers(gpuNode, op.ID) })
	})
}

func (r *Reconciler) drain(ctx context.Context, node *corev1.Node, ops *operations) (maintenance.Progress, error) {
	gpuNode := ops.gate.GPUNode
	op := operation.Granted(gpuNode)
	draining := op.In(v1alpha1.MaintenanceDraining)
	if draining { // a grant that is about to be taken back must evict nothing more
		obstacle, _ := ops.gate.Obstacle(op)
		draining = obstacle == nil
	}
	if !draining {
		r.Drainer.Forget(node.Name)
		return maintenance.Progress{}, nil
	}
	rules := ops.gate.Resolved.DrainRules(op.Kind)
	progress, err := r.Drainer.Drain(ctx, node, gpuNode, op, rules)
	if ops.draining, ops.again = progress.Waiting, maintenance.DrainPoll; progress.Overdue != "" {
		deferral := v1alpha1.Deferral{Change: op.ID}
		if earlier := gpuNode.Status.Deferral; earlier != nil && earlier.Change == op.ID {
			deferral = *earlier
		}
		// The node serves for at least as long as it was held, and twice as long after each further drain.
		held := cmp.Or(rules.DrainTimeout, &metav1.Duration{Duration: maintenance.BlockedTimeout}).Duration
		pause := max(held, min(min(held, longestDeferral)<<min(deferral.Attempts, 12), longestDeferral))
		deferral.Attempts, deferral.NotBefore = deferral.Attempts+1, new(metav1.NewTime(ops.gate.Now.Add(pause)).Rfc3339Copy())
		deferral.WhenIdle, deferral.Evidence = deferral.WhenIdle || progress.EvictedJob, text.Line(progress.Overdue, maxEvidence)
		gpuNode.Status.Deferral = &deferral
	}
	return progress, err
}

// deferredOperation returns the pending operation that the node's deferral is about, if any.
func deferredOperation(gpuNode *v1alpha1.GPUNode) operation.Operation {
	for _, op := range operation.Pending(gpuNode) {
		if deferral := gpuNode.Status.Deferral; deferral != nil && deferral.Change == op.ID {
			return op
		}
	}
	return operation.Operation{}
}

// reviewDeferral lets a deferred drain go ahead once its time has come.
func (r *Reconciler) reviewDeferral(ctx context.Context, ops *operations) (err error) {
	gpuNode := ops.gate.GPUNode
	deferral, op := gpuNode.Status.Deferral, deferredOperation(gpuNode)
	if op.Kind == nil || !deferral.Holds(op.ID) {
		return nil
	}
	ready := v1alpha1.OrderStart.Covers(gpuNode, op.ID)
	if ops.again = deferral.NotBefore.Sub(ops.gate.Now); !ready && ops.again <= 0 {
		ops.again = deferralPoll
		ready, err = r.Drainer.MayRetry(ctx, gpuNode, op, ops.gate.Resolved.DrainRules(op.Kind))
	}
	if ready {
		gpuNode.Status.Deferral = deferral.DeepCopy()
		gpuNode.Status.Deferral.NotBefore = nil
	}
	return err
}

// assess says what the node's operations wait for. The first that has failed is shown, or else the first of all.
// fetching is what keeps a driver's image from the node, if anything.
func (ops *operations) assess(fetching *v1alpha1.Finding, found *assessment) {
	gpuNode := ops.gate.GPUNode
	found.halts, found.deferral = gpuNode.Status.Halts, gpuNode.Status.Deferral
	if found.requeueIn(ops.again); ops.draining != nil && found.ready.Reason == v1alpha1.ReasonDraining {
		found.ready = ops.draining
	}
	for _, kind := range operation.Kinds {
		due := cmp.Or(ops.waitOf(kind.Of(gpuNode), fetching, found), kind.Problem(gpuNode))
		if due != nil && (found.due == nil || findings.StateOf(due.Reason) == findings.Failed && findings.StateOf(found.due.Reason) != findings.Failed) {
			found.due = due
		}
	}
}

func (ops *operations) waitOf(op operation.Operation, fetching *v1alpha1.Finding, found *assessment) *v1alpha1.Finding {
	if !op.Pending() {
		return nil
	}
	obstacle, recheck := ops.gate.Obstacle(op)
	found.requeueIn(recheck.Sub(ops.gate.Now))
	preparing := op.In(v1alpha1.MaintenancePreparing)
	switch {
	// A node that is not prepared is not yet waiting for its turn.
	case obstacle != nil && (!preparing || obstacle.Reason != v1alpha1.ReasonMaintenanceQueued):
		return obstacle
	case op.Withholds(): // which the Ready condition tells of
		return nil
	case op.Problem != nil:
		return findings.New(findings.FromAgent(op.Problem).Reason, "The node cannot begin %s. %s", op.Purpose, op.Problem.Evidence)
	case preparing && op.Kind == operation.Driver:
		return cmp.Or(fetching, findings.New(v1alpha1.ReasonMaintenanceQueued, "The node is fetching the image for %s", op.Purpose))
	case preparing:
		return nil
	case op.In(v1alpha1.MaintenanceDraining):
		return ops.draining
	}
	return cmp.Or(ops.place.Why, findings.New(v1alpha1.ReasonMaintenanceQueued, "The node waits for its turn to make %s", op.Purpose))
}
