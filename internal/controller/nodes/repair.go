package nodes

import (
	"cmp"
	"context"
	"time"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/base/text"
	"github.com/gpuwright/gpuwright/internal/controller/reconciling"
	"github.com/gpuwright/gpuwright/internal/model/budget"
	"github.com/gpuwright/gpuwright/internal/model/findings"
	"github.com/gpuwright/gpuwright/internal/model/policy"
)

// breakerPoll is for a change on other nodes, which raises no event for this one.
const breakerPoll = 10 * time.Second

// assessRepair says what a faulty GPU waits for, unless the node has something worse due.
func (r *Reconciler) assessRepair(ctx context.Context, gpuNode *v1alpha1.GPUNode, resolved *policy.Resolved, draining *v1alpha1.Finding, found *assessment) (err error) {
	var due *v1alpha1.Finding
	switch request := budget.RepairOf(gpuNode); {
	case request.In(v1alpha1.MaintenancePreparing, v1alpha1.MaintenanceDraining) && request.Problem != nil:
		due = findings.New(v1alpha1.ReasonRepairBlocked, "The node cannot begin %s. %s", request.Purpose, request.Problem.Evidence)
	case request.In(v1alpha1.MaintenanceDraining) && !request.Withholds():
		due = draining
	case request.In(v1alpha1.MaintenanceRequested) && budget.Paused(resolved.Maintenance.MaxUnavailable, r.ClusterLimit):
		due = r.queued(request, resolved)
	case request.In(v1alpha1.MaintenanceRequested):
		var gpuNodes []*v1alpha1.GPUNode
		gpuNodes, err = reconciling.GPUNodes(ctx, r.Client)
		due = cmp.Or(r.Breaker.Open(gpuNodes), r.queued(request, resolved))
		found.requeueIn(breakerPoll)
	case !request.In(v1alpha1.MaintenancePreparing, v1alpha1.MaintenanceDraining, v1alpha1.MaintenanceWorking):
		due = exhausted(gpuNode)
	}
	if due != nil && (found.due == nil || findings.StateOf(found.due.Reason) != findings.Failed) {
		found.due = due
	}
	return err
}

func exhausted(gpuNode *v1alpha1.GPUNode) *v1alpha1.Finding {
	health := &gpuNode.Spec.Health
	for _, gpu := range gpuNode.Status.GPUs {
		if fault := gpu.Fault; fault != nil && gpu.State == v1alpha1.GPUUnhealthy && health.Allows(fault.Recovery) && fault.Repairs >= health.RepairLimit() {
			return findings.New(v1alpha1.ReasonRepairsExhausted, "GPU %d (%s) has had %s, and gets no more", gpu.Index, gpu.PCIAddress, text.Count(int(fault.Repairs), "repair"))
		}
	}
	return nil
}
