package nodes

import (
	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/model/budget"
	"github.com/gpuwright/gpuwright/internal/model/findings"
	"github.com/gpuwright/gpuwright/internal/model/policy"
)

// assessRuntimeChange says what a change to the runtime waits for, unless the node has something else due.
func (r *Reconciler) assessRuntimeChange(gpuNode *v1alpha1.GPUNode, resolved *policy.Resolved, found *assessment) {
	switch request := budget.RuntimeChangeOf(gpuNode); {
	case found.due != nil:
	case request.In(v1alpha1.MaintenanceRequested):
		found.due = r.queued(request, resolved)
	case request.In(v1alpha1.MaintenanceDraining, v1alpha1.MaintenanceWorking):
		found.due = findings.New(v1alpha1.ReasonChangingRuntime, "The node has begun %s", request.Purpose)
	default:
		found.due = findings.OfRuntimeChange(&gpuNode.Status.Report)
	}
}
