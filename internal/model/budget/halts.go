package budget

import (
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/model/operation"
)

// standingHalts returns the changes that no node may start, by ID.
//
// A failure halts its change. Each node that waits for the change keeps a record, or an autoscaler that removed
// the failed node would feed the next one to the same change. A record ends with a retry, or when the failed node has recovered.
func standingHalts(nodes []Node) map[string]v1alpha1.Halt {
	halts, up := map[string]v1alpha1.Halt{}, map[types.UID]bool{}
	for _, node := range slices.Backward(nodes) { // so that the first by name is the one that is named
		up[node.UID] = node.Up
		for _, op := range node.Operations {
			if op.In(v1alpha1.MaintenanceFailed) {
				halts[op.ID] = v1alpha1.Halt{Change: op.ID, Node: node.Name, NodeUID: node.UID, Evidence: operation.Evidence(op.Maintenance)}
			}
		}
	}
	for i := range nodes {
		for _, record := range nodes[i].Halts {
			if _, known := halts[record.Change]; !known && !up[record.NodeUID] && nodes[i].keeps(record) {
				halts[record.Change] = record
			}
		}
	}
	return halts
}

// keeps reports whether a node's record still counts. A node that is not up may only seem to have dropped its request.
func (n *Node) keeps(record v1alpha1.Halt) bool {
	return record.Retry == n.Retry && (!n.Up || n.awaits(record.Change))
}

func (n *Node) awaits(id string) bool {
	return slices.ContainsFunc(n.Operations, func(op operation.Operation) bool { return op.ID == id && op.Pending() })
}

// haltsOf returns the records that a node is to keep.
func (r *round) haltsOf(node *Node) (records []v1alpha1.Halt) {
	var ids []string
	for _, op := range node.Operations {
		if op.Pending() {
			ids = append(ids, op.ID)
		}
	}
	for _, record := range node.Halts {
		if node.keeps(record) {
			ids = append(ids, record.Change)
		}
	}
	for _, id := range slices.Compact(slices.Sorted(slices.Values(ids))) {
		if halt, halted := r.halts[id]; halted {
			halt.Retry = node.Retry
			records = append(records, halt)
		}
	}
	return records
}
