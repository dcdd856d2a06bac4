package policy

import (
	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/model/driverimage"
	"github.com/gpuwright/gpuwright/internal/model/findings"
	"github.com/gpuwright/gpuwright/internal/model/progress"
)

// driverProgress says how far a policy's driver has come, or is nil once all its nodes have it.
func (s Set) driverProgress(policy *v1alpha1.GPUPolicy, nodes []Node) *v1alpha1.Finding {
	var gpuNodes []*v1alpha1.GPUNode
	for _, node := range nodes {
		if s.source(driverSection, node.labels) != policy {
			continue
		}
		if due, _ := findings.OfCondition(&node.gpuNode.Status.ExplainedConditions, v1alpha1.ConditionMaintenanceDue); due.Reason == v1alpha1.ReasonDriverUnavailable {
			return findings.New(due.Reason, "On %s: %s", node.name, due.Evidence)
		}
		if ignored := driverimage.Ignored(policy.Spec.Driver, &node.gpuNode.Status.Report); ignored != nil {
			return findings.New(ignored.Reason, "On %s: %s", node.name, ignored.Evidence)
		}
		if change := node.gpuNode.Spec.Driver.Change; change != "" && change != driverChange(policy) {
			return findings.New(v1alpha1.ReasonRollingOut, "The nodes are being told of it")
		}
		gpuNodes = append(gpuNodes, node.gpuNode)
	}
	if rollouts := progress.Rollouts(gpuNodes); len(rollouts) > 0 {
		return findings.New(rollouts[0].Reason, "%s", rollouts[0].Evidence)
	}
	return nil
}

// haltAmong returns a halt that one of the policy's nodes has on record, or nil.
func haltAmong(policy compiled, nodes []Node) *v1alpha1.Finding {
	for _, node := range nodes {
		if halts := node.gpuNode.Status.Halts; len(halts) > 0 && policy.selector.Matches(node.labels) {
			return progress.Halted(&halts[0])
		}
	}
	return nil
}

// newHalt records a failure of the policy's change of driver. Unlike the waiting nodes' records, this one stands
// when the failed node is taken out of the policy, since that node has then only gone back to its old driver.
func newHalt(policy *v1alpha1.GPUPolicy, nodes []Node) *v1alpha1.Halt {
	if policy.Spec.Driver == nil {
		return nil
	}
	change := driverChange(policy)
	for _, node := range nodes {
		if halt := progress.HaltOf(node.gpuNode); halt != nil && halt.Change == change {
			return halt
		}
	}
	return nil
}
