package nodes

import (
	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/model/budget"
	"github.com/gpuwright/gpuwright/internal/model/findings"
	"github.com/gpuwright/gpuwright/internal/model/policy"
)

// assessMIGChange says what a change of layouts waits for, unless the node has something else due.
func (r *Reconciler) assessMIGChange(gpuNode *v1alpha1.GPUNode, resolved *policy.Resolved, draining *v1alpha1.Finding, found *assessment) {
	switch request := budget.MIGChangeOf(gpuNode); {
	case found.due != nil:
	case request.In(v1alpha1.MaintenanceDraining) && request.Problem != nil:
		found.due = findings.New(v1alpha1.ReasonDraining, "The node cannot yet begin %s. %s", request.Purpose, request.Problem.Evidence)
	case request.In(v1alpha1.MaintenanceDraining):
		found.due = draining
	case request.In(v1alpha1.MaintenanceRequested):
		found.due = r.queued(request, resolved)
	}
}
