// Package maintenance is the controller's half of the one way to do anything disruptive. It rations the agents' requests,
// and drains the nodes whose turn it is.
package maintenance

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
)

// Node is what the rationing knows of a GPU node.
type Node struct {
	Name string
	// Wish is the node's report, and Grant the ID that it holds, if any.
	Wish  *v1alpha1.Maintenance
	Grant string
	// Up is true if the wish is of this boot, and the node could act on a grant.
	Up bool
	// Settling is true while the node is on its way back to service.
	Settling bool
	// Halted is true if the policy has a failure of the wish on record.
	Halted bool
	// Budget names the policy whose Limit the node counts against. Nodes with no such policy share one.
	Budget string
	Limit  *intstr.IntOrString
}

// RequestOf returns a row's maintenance if it is one that we have asked for. A node cannot have its pods evicted,
// or a rollout halted, with one of its own making. One at work counts in any case.
func RequestOf(row *v1alpha1.GPUNode) *v1alpha1.Maintenance {
	if wish := row.Status.Maintenance; wish != nil && (wish.ID == row.Spec.Driver.Change || wish.In(v1alpha1.MaintenanceWorking)) {
		return wish
	}
	return nil
}

// Grants returns the ID that each node is to hold from now on, where that differs from what it holds.
func Grants(nodes []Node, clusterLimit int) map[string]string {
	nodes = slices.SortedFunc(slices.Values(nodes), func(a, b Node) int { return cmp.Compare(a.Name, b.Name) })
	size, halted, proven := map[string]int{}, map[string]bool{}, map[string]bool{}
	for _, node := range nodes {
		size[node.Budget]++
		if node.Wish.In(v1alpha1.MaintenanceFailed) {
			halted[node.Wish.ID] = true
		} else if node.Wish.In(v1alpha1.MaintenanceDone) && node.Grant == "" {
			proven[node.Wish.ID] = true
		}
	}
	mayStart := func(node *Node) bool {
		return !node.Halted && !halted[node.Wish.ID] && !Paused(node.Limit, clusterLimit)
	}

	changes := map[string]string{}
	busy, busyWith, busyInAll := map[string]int{}, map[string]int{}, 0
	count := func(node *Node, id string) {
		busy[node.Budget]++
		busyWith[id]++
		busyInAll++
	}
	for i := range nodes {
		node := &nodes[i]
		switch waiting := node.Wish.In(v1alpha1.MaintenanceRequested, v1alpha1.MaintenanceDraining) && node.Wish.ID == node.Grant; {
		case node.Wish.In(v1alpha1.MaintenanceWorking):
			count(node, node.Wish.ID)
		case node.Grant == "":
		case waiting && mayStart(node), !waiting && node.Settling:
			count(node, node.Grant)
		default:
			changes[node.Name] = ""
		}
	}
	if len(changes) > 0 {
		return changes // a node that is done counts as proof only once it has let go
	}
	for i := range nodes {
		node := &nodes[i]
		if node.Grant != "" || !node.Up || !node.Wish.In(v1alpha1.MaintenanceRequested) || !mayStart(node) {
			continue
		}
		// One node goes first.
		if id := node.Wish.ID; (proven[id] || busyWith[id] == 0) && busy[node.Budget] < node.limit(size[node.Budget]) && busyInAll < clusterLimit {
			changes[node.Name] = id
			count(node, id)
		}
	}
	return changes
}

// Paused reports whether these limits let no maintenance start.
func Paused(limit *intstr.IntOrString, clusterLimit int) bool {
	return clusterLimit == 0 || (&Node{Limit: limit}).limit(1) == 0
}

// limit rounds a percentage down, but not to nothing.
func (n *Node) limit(nodes int) int {
	if n.Limit == nil {
		return 1
	}
	down, _ := intstr.GetScaledValueFromIntOrPercent(n.Limit, nodes, false)
	up, _ := intstr.GetScaledValueFromIntOrPercent(n.Limit, nodes, true)
	return max(down, min(up, 1))
}
