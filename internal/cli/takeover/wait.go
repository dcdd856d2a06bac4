package takeover

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/base/text"
	"github.com/gpuwright/gpuwright/internal/cluster/handover"
	"github.com/gpuwright/gpuwright/internal/model/findings"
	"github.com/gpuwright/gpuwright/internal/model/readiness"
)

// Waiter follows a node to its goal.
type Waiter struct {
	Timeout time.Duration
	// Patience is how long one failure may stand.
	Patience time.Duration
	Progress func(message string)
}

// Await returns how the node stands when it is served, when it will not be by waiting, or at the timeout.
// It sits out errors, since the runtime that a move restarts may be the API server's.
func (c *Cluster) Await(ctx context.Context, name string, w Waiter) (stage handover.Stage, outcome findings.Outcome, err error) {
	deadline, changed := time.Now().Add(w.Timeout), time.Now()
	for {
		n, err := c.ReadNode(ctx, name)
		if err == nil {
			before := outcome
			if stage, outcome = n.record.Stage, n.progress(); outcome.State == findings.Ready {
				return stage, outcome, nil
			}
			if outcome.Reason != before.Reason {
				changed = time.Now()
			}
			// A failure's wording changes with every retry.
			if outcome.Reason != before.Reason || outcome.State == findings.Waiting && outcome.Message != before.Message {
				w.Progress(outcome.Message)
			}
			if outcome.State != findings.Waiting && time.Since(changed) > w.Patience {
				return stage, outcome, nil
			}
		}
		if time.Now().After(deadline) {
			return stage, outcome, err
		}
		select {
		case <-ctx.Done():
			return stage, outcome, ctx.Err()
		case <-time.After(time.Second):
		}
	}
}

func waiting(format string, args ...any) findings.Outcome {
	return findings.Outcome{State: findings.Waiting, Message: fmt.Sprintf(format, args...) + "."}
}

// progress is Ready once the node is served as its goal says.
func (n *Node) progress() findings.Outcome {
	record, ready := n.record, n.ready()
	if record.Goal == handover.WithNVIDIA {
		return n.progressBack(ready)
	}
	stopping := n.operands.Serving
	if record.Stage == handover.Retired {
		stopping = slices.Concat(stopping, n.operands.Base)
	}
	switch {
	case record.Stage == handover.WithNVIDIA, record.Stage == handover.HandingBack:
		return waiting("Waiting for gpuwright's controller")
	case len(stopping) > 0:
		return waiting("Waiting for %s to stop", text.Some(stopping))
	case ready.Reason == v1alpha1.ReasonLeftToNVIDIA:
		return waiting("Waiting for gpuwright's controller")
	case n.gpuNode.Status.Handover.In(v1alpha1.MaintenanceFailed) && ready.State == findings.Ready:
		return n.maintenanceDue().As(findings.Failed)
	// A node that does not work may do so with another driver.
	case record.Stage != record.Goal && (ready.State == findings.Ready || n.gpuNode.Status.Handover.In(v1alpha1.MaintenanceRequested)):
		return n.maintenanceDue()
	case ready.State == findings.Ready && n.gpuNode.Spec.Handover.Step != "":
		return waiting("Waiting for gpuwright's controller")
	case ready.Reason == v1alpha1.ReasonGPUsHidden && record.Stage == record.Goal:
		return ready.As(findings.Ready)
	}
	return ready
}

func (n *Node) progressBack(ready findings.Outcome) findings.Outcome {
	advertised := readiness.Advertised(n.node, n.gpuNode)
	switch plugin := n.operands.Plugin; {
	case n.record.ReplacedDriver() && ready.State != findings.Ready && ready.State != findings.Disabled && !n.gpuNode.Status.Handover.In(v1alpha1.MaintenanceRequested):
		return ready
	case n.record.ReplacedDriver():
		return n.maintenanceDue()
	case n.record.Stage != handover.HandingBack && !n.record.Unmoved():
		return waiting("Waiting for gpuwright to withdraw the GPUs")
	case plugin == nil:
		return waiting("Waiting for the pod of NVIDIA's device plugin")
	case !findings.PodReady(plugin) || len(advertised) == 0:
		return waiting("Waiting for %s/%s to offer the GPUs", plugin.Namespace, plugin.Name)
	case !n.record.Unmoved():
		return waiting("NVIDIA's device plugin offers %s. Waiting for gpuwright's agent to see that", advertised)
	}
	return findings.Outcome{State: findings.Ready, Message: fmt.Sprintf("NVIDIA's device plugin offers %s.", advertised)}
}

func (n *Node) maintenanceDue() findings.Outcome {
	if due, _ := findings.OfCondition(&n.gpuNode.Status.ExplainedConditions, v1alpha1.ConditionMaintenanceDue); due.Reason != "" {
		return due.As(findings.Waiting)
	}
	return waiting("Waiting for the node's next step")
}
