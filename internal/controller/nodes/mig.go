package nodes

import (
	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/model/budget"
	"github.com/gpuwright/gpuwright/internal/model/findings"
	"github.com/gpuwright/gpuwright/internal/model/policy"
)

// assessMIGChange says what a change of layouts waits for, unless the node has something else due.
func (r *Reconciler) assessMIGChange(row *v1alpha1.GPUNode, resolved *policy.Resolved, draining *v1alpha1.Finding, found *assessment) {
	switch wish := budget.MIGChangeOf(row); {
	case found.due != nil:
	case wish.In(v1alpha1.MaintenanceDraining) && wish.Problem != nil:
		found.due = findings.New(v1alpha1.ReasonDraining, "The node cannot yet begin %s. %s", wish.Purpose, wish.Problem.Evidence)
	case wish.In(v1alpha1.MaintenanceDraining):
		found.due = draining
	case wish.In(v1alpha1.MaintenanceRequested):
		found.due = r.queued(wish, resolved)
	}
}
