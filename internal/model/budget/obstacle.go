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

// Preconditions are what one node's operations have to meet before they compete for the budget.
type Preconditions struct {
	GPUNode      *v1alpha1.GPUNode
	Resolved     *policy.Resolved
	ClusterLimit int
	Now          time.Time
}

// Obstacle says why an operation may not start, or go on with its drain, whatever other nodes do.
// The answer may change at recheck with no change to any object, unless that is zero.
func (p Preconditions) Obstacle(op operation.Operation) (why *v1alpha1.Finding, recheck time.Time) {
	rules, grant := &p.Resolved.Maintenance, p.GPUNode.Spec.Maintenance
	// Once the pods have gone, the agent may have begun, and to stop would only waste their eviction.
	drained := op.In(v1alpha1.MaintenanceDraining) && grant.Allows(op.ID) && grant.DrainedRound == op.Round && op.Problem == nil
	if why := cmp.Or(p.skipped(op), p.halted(op), p.paused(op)); why != nil || drained {
		return why, time.Time{}
	}
	if why := cmp.Or(p.canceled(op), p.deferred(op)); why != nil {
		return why, time.Time{}
	}
	if op.HasOrder(v1alpha1.OrderStart, p.GPUNode) {
		return nil, time.Time{}
	}
	// A request stands through a drain that is given up.
	if rules.Start == v1alpha1.StartOnRequest && p.GPUNode.Status.DeferralOf(op.ID) == nil {
		return queued(op, "starts only on request: run `gpuwright maintenance start %s`", p.GPUNode.Name), time.Time{}
	}
	switch state := window.At(rules.Windows, p.Now); {
	case state.Open:
		return nil, state.Until
	case state.Until.IsZero():
		return queued(op, "waits for a window, and policy %s has none that is valid", p.Resolved.MaintenanceFrom), time.Time{}
	default:
		return queued(op, "waits for the window that opens on %s", state.Until.Format(timeLayout)), state.Until
	}
}

func queued(op operation.Operation, format string, args ...any) *v1alpha1.Finding {
	return findings.New(v1alpha1.ReasonMaintenanceQueued, "%s %s", text.Sentence(op.Purpose), fmt.Sprintf(format, args...))
}

func (p Preconditions) skipped(op operation.Operation) *v1alpha1.Finding {
	if op.Kind != operation.Driver || !p.Resolved.SkipsDriverChanges {
		return nil
	}
	return findings.New(v1alpha1.ReasonDriverChangeSkipped, "The label %s=true keeps the node out of %s", v1alpha1.LabelSkipDriverUpgrade, op.Purpose)
}

func (p Preconditions) halted(op operation.Operation) *v1alpha1.Finding {
	if halt := p.Resolved.Halt; halt != nil && halt.Change == op.ID {
		return progress.Halted(halt)
	}
	halts := p.GPUNode.Status.Halts
	if at := slices.IndexFunc(halts, func(halt v1alpha1.Halt) bool { return halt.Change == op.ID }); at >= 0 {
		return progress.Halted(&halts[at])
	}
	return nil
}

func (p Preconditions) paused(op operation.Operation) *v1alpha1.Finding {
	switch rules := &p.Resolved.Maintenance; {
	case rules.Paused:
		return queued(op, "is paused by policy %s", p.Resolved.MaintenanceFrom)
	case p.ClusterLimit == 0:
		return queued(op, "is paused: the chart's maintenance.maxUnavailable is 0")
	case (&Node{Limit: rules.MaxUnavailable}).limit(1) == 0:
		return queued(op, "is paused: maxUnavailable is 0 in policy %s", p.Resolved.MaintenanceFrom)
	}
	return nil
}

func (p Preconditions) canceled(op operation.Operation) *v1alpha1.Finding {
	if !op.HasOrder(v1alpha1.OrderCancel, p.GPUNode) {
		return nil
	}
	return queued(op, "is canceled: `gpuwright maintenance start %s` starts it after all", p.GPUNode.Name)
}

func (p Preconditions) deferred(op operation.Operation) *v1alpha1.Finding {
	deferral := p.GPUNode.Status.DeferralOf(op.ID)
	if !deferral.Holds() {
		return nil
	}
	givenUp := fmt.Sprintf("The node has given up its drain for %s, and puts the GPUs back in service. The drain was waiting for %s", op.Purpose, strings.TrimSuffix(deferral.Evidence, "."))
	if deferral.Abandoned {
		return findings.New(v1alpha1.ReasonDrainAbandoned, "%s", givenUp)
	}
	return findings.New(v1alpha1.ReasonDrainDeferred, "%s. It is tried again from %s, once no pod would block it", givenUp, deferral.NotBefore.UTC().Format(timeLayout))
}
