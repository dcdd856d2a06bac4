package budget

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/base/text"
	"github.com/gpuwright/gpuwright/internal/model/findings"
	"github.com/gpuwright/gpuwright/internal/model/operation"
	"github.com/gpuwright/gpuwright/internal/model/policy"
	"github.com/gpuwright/gpuwright/internal/model/progress"
	"github.com/gpuwright/gpuwright/internal/model/window"
)

const timeLayout = "Mon 2006-01-02 15:04 MST"

// Gate is what one node's operations have to pass before they compete for the budget.
type Gate struct {
	GPUNode      *v1alpha1.GPUNode
	Resolved     *policy.Resolved
	ClusterLimit int
	Now          time.Time
}

// Obstacle says why an operation may not start, or go on with its drain, whatever other nodes do.
// The answer may change at recheck with no change to any object, unless that is zero.
func (g Gate) Obstacle(op operation.Operation) (why *v1alpha1.Finding, recheck time.Time) {
	if why := cmp.Or(g.skipped(op), g.halted(op), g.paused(op), g.canceled(op), g.deferred(op)); why != nil {
		return why, time.Time{}
	}
	rules, grant := &g.Resolved.Maintenance, g.GPUNode.Spec.Maintenance
	// Once the pods have gone, to stop would only waste their eviction.
	drained := op.In(v1alpha1.MaintenanceDraining) && grant.Allows(op.ID) && grant.DrainedRound == op.Round
	if drained || v1alpha1.OrderStart.Covers(g.GPUNode, op.ID) {
		return nil, time.Time{}
	}
	if rules.Start == v1alpha1.StartOnRequest {
		return queued(op, "starts only on request: run `gpuwright maintenance start %s`", g.GPUNode.Name), time.Time{}
	}
	switch state := window.At(rules.Windows, g.Now); {
	case state.Open:
		return nil, state.Until
	case state.Until.IsZero():
		return queued(op, "waits for a window, and policy %s has none that is valid", g.Resolved.MaintenanceFrom), time.Time{}
	default:
		return queued(op, "waits for the window that opens on %s", state.Until.Format(timeLayout)), state.Until
	}
}

func queued(op operation.Operation, format string, args ...any) *v1alpha1.Finding {
	return findings.New(v1alpha1.ReasonMaintenanceQueued, "%s %s", text.Sentence(op.Purpose), fmt.Sprintf(format, args...))
}

func (g Gate) skipped(op operation.Operation) *v1alpha1.Finding {
	if op.Kind != operation.Driver || !g.Resolved.SkipsDriverChanges {
		return nil
	}
	return findings.New(v1alpha1.ReasonDriverChangeSkipped, "The label %s=true keeps the node out of %s", v1alpha1.LabelSkipDriverUpgrade, op.Purpose)
}

func (g Gate) halted(op operation.Operation) *v1alpha1.Finding {
	if halt := g.Resolved.Halt; halt != nil && halt.Change == op.ID {
		return progress.Halted(halt)
	}
	halts := g.GPUNode.Status.Halts
	if at := slices.IndexFunc(halts, func(halt v1alpha1.Halt) bool { return halt.Change == op.ID }); at >= 0 {
		return progress.Halted(&halts[at])
	}
	return nil
}

func (g Gate) paused(op operation.Operation) *v1alpha1.Finding {
	switch rules := &g.Resolved.Maintenance; {
	case rules.Paused:
		return queued(op, "is paused by policy %s", g.Resolved.MaintenanceFrom)
	case g.ClusterLimit == 0:
		return queued(op, "is paused: the chart's maintenance.maxUnavailable is 0")
	case (&Node{Limit: rules.MaxUnavailable}).limit(1) == 0:
		return queued(op, "is paused: maxUnavailable is 0 in policy %s", g.Resolved.MaintenanceFrom)
	}
	return nil
}

func (g Gate) canceled(op operation.Operation) *v1alpha1.Finding {
	if !v1alpha1.OrderCancel.Covers(g.GPUNode, op.ID) {
		return nil
	}
	return queued(op, "is canceled: `gpuwright maintenance start %s` starts it after all", g.GPUNode.Name)
}

func (g Gate) deferred(op operation.Operation) *v1alpha1.Finding {
	deferral := g.GPUNode.Status.Deferral
	if !deferral.Holds(op.ID) {
		return nil
	}
	condition := "no pod would block it"
	if deferral.WhenIdle {
		condition = "it has no job to evict"
	}
	return findings.New(v1alpha1.ReasonDrainDeferred, "The node has given up its drain for %s, and serves again. It tries again from %s, once %s. The drain was waiting for %s",
		op.Purpose, deferral.NotBefore.UTC().Format(timeLayout), condition, strings.TrimSuffix(deferral.Evidence, "."))
}
