package budget

import (
	"fmt"
	"slices"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/model/findings"
)

// Breaker stops all repair while more nodes have a faulty GPU than both of its limits allow.
// A cause that many nodes share is not in their cards, and rebooting them in turn would only cost their jobs.
type Breaker struct{ MaxNodes, MaxPercent int }

// DefaultBreaker is the chart's.
var DefaultBreaker = Breaker{MaxNodes: 2, MaxPercent: 10}

// Open says why repair is stopped, or is nil. It counts the faults that a repair could be tried for, whatever their policies.
func (b Breaker) Open(gpuNodes []*v1alpha1.GPUNode) *v1alpha1.Finding {
	failing, all := 0, 0
	for _, gpuNode := range gpuNodes {
		gpus := gpuNode.Status.GPUs
		if len(gpus) > 0 {
			all++
		}
		if slices.ContainsFunc(gpus, func(gpu v1alpha1.GPU) bool {
			return gpu.State == v1alpha1.GPUUnhealthy && gpu.Fault != nil && gpu.Fault.Recovery != v1alpha1.RecoveryManual
		}) {
			failing++
		}
	}
	limit := max(b.MaxNodes, all*b.MaxPercent/100)
	if failing <= limit {
		return nil
	}
	// The count itself would have each of the nodes rewritten whenever it changes.
	return findings.New(v1alpha1.ReasonRepairStopped, "No repair starts while more than %s a faulty GPU", nodesHave(limit))
}

func nodesHave(count int) string {
	if count == 1 {
		return "1 node has"
	}
	return fmt.Sprint(count, " nodes have")
}
