package budget

import (
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/model/operation"
)

// halts are the changes that may not start.
//
// A failure halts its change. Each node that waits for the change keeps a record, or an autoscaler that removed
// the failed node would feed the next one to the same change. A record ends with a retry, or when the failed node has recovered.
type halts struct {
	// failures is by the change's ID.
	failures map[string]v1alpha1.Halt
	records  map[recordKey]v1alpha1.Halt
}

// recordKey lets one pool retry a change while another pool's records stand.
type recordKey struct{ change, retry string }

func standingHalts(nodes []Node) halts {
	h, well := halts{map[string]v1alpha1.Halt{}, map[recordKey]v1alpha1.Halt{}}, map[types.UID]bool{}
	for _, node := range slices.Backward(nodes) { // so that the first by name is the one that is named
		well[node.UID] = node.reportsAll()
		for _, op := range node.Operations {
			if op.In(v1alpha1.MaintenanceFailed) {
				h.failures[op.ID] = v1alpha1.Halt{Change: op.ID, Node: node.Name, NodeUID: node.UID, Evidence: operation.Evidence(op.Maintenance)}
			}
		}
	}
	for _, node := range slices.Backward(nodes) {
		for _, record := range node.Halts {
			if !well[record.NodeUID] && node.stillNeeds(record) {
				h.records[recordKey{record.Change, record.Retry}] = record
			}
		}
	}
	return h
}

// of returns the halt that keeps a node from a change, as the node is to record it.
func (h halts) of(node *Node, id string) (halt v1alpha1.Halt, halted bool) {
	if halt, halted = h.failures[id]; !halted {
		halt, halted = h.records[recordKey{id, node.Retry}]
	}
	halt.Retry = node.Retry
	return halt, halted
}

// reportsAll is false for a node that may only seem to have dropped an operation.
func (n *Node) reportsAll() bool { return n.Up && !n.Blocked }

func (n *Node) stillNeeds(record v1alpha1.Halt) bool {
	return record.Retry == n.Retry && (!n.reportsAll() || n.awaits(record.Change))
}

func (n *Node) awaits(id string) bool {
	return slices.ContainsFunc(n.Operations, func(op operation.Operation) bool { return op.ID == id && op.Pending() })
}

// haltsOf returns the records that a node is to keep.
func (r *rationing) haltsOf(node *Node) (records []v1alpha1.Halt) {
	var ids []string
	for _, op := range node.Operations {
		if op.Pending() {
			ids = append(ids, op.ID)
		}
	}
	for _, record := range node.Halts {
		if node.stillNeeds(record) {
			ids = append(ids, record.Change)
		}
	}
	for _, id := range slices.Compact(slices.Sorted(slices.Values(ids))) {
		if halt, halted := r.halts.of(node, id); halted {
			records = append(records, halt)
		}
	}
	return records
}
