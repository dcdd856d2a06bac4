// Package budget decides which nodes may begin the maintenance that their agents request.
package budget

import (
	"cmp"
	"slices"

	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
)

// Node is what the rationing knows of a GPU node.
type Node struct {
	Name string
	// Request is the node's change of driver, Repair its repair, and Changes the other kinds. Grant is the ID that it holds, if any.
	Request, Repair *v1alpha1.Maintenance
	Changes         []*v1alpha1.Maintenance
	Grant           string
	// Up is true if the request is of this boot, and the node could act on a grant.
	Up bool
	// Settling is true while the node is on its way back to service.
	Settling bool
	// Halted is true if the policy has a failure of the request on record, or the node is labeled to keep its driver.
	Halted bool
	// RepairStopped is true while the breaker is open.
	RepairStopped bool
	// Budget names the policy whose Limit the node counts against. Nodes with no such policy share one.
	Budget string
	Limit  *intstr.IntOrString
}

// Grants returns the ID that each node is to hold from now on, where that differs from what it holds.
func Grants(nodes []Node, clusterLimit int) map[string]string {
	nodes = slices.SortedFunc(slices.Values(nodes), func(a, b Node) int { return cmp.Compare(a.Name, b.Name) })
	size, halted, proven := map[string]int{}, map[string]bool{}, map[string]bool{}
	for _, node := range nodes {
		size[node.Budget]++
		for _, request := range append([]*v1alpha1.Maintenance{node.Request}, node.Changes...) {
			if request.In(v1alpha1.MaintenanceFailed) {
				halted[request.ID] = true
			} else if request.In(v1alpha1.MaintenanceDone) && node.Grant == "" {
				proven[request.ID] = true
			}
		}
	}
	mayStart := func(node *Node, request *v1alpha1.Maintenance) bool {
		if request == node.Repair {
			return !node.RepairStopped && !Paused(node.Limit, clusterLimit)
		}
		return (!node.Halted || request != node.Request) && !halted[request.ID] && !Paused(node.Limit, clusterLimit)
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
		working := node.first(atWork)
		waiting := node.first(func(request *v1alpha1.Maintenance) bool {
			return request.In(v1alpha1.MaintenanceRequested, v1alpha1.MaintenanceDraining) && request.ID == node.Grant
		})
		switch {
		case working != nil:
			count(node, working.ID)
		case node.Grant == "":
		case waiting != nil && mayStart(node, waiting), waiting == nil && node.Settling:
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
		if node.Grant != "" || !node.Up || node.first(atWork) != nil {
			continue
		}
		// One node goes first.
		next := node.first(func(request *v1alpha1.Maintenance) bool {
			return request.In(v1alpha1.MaintenanceRequested) && mayStart(node, request) && (proven[request.ID] || busyWith[request.ID] == 0)
		})
		if next != nil && busy[node.Budget] < node.limit(size[node.Budget]) && busyInAll < clusterLimit {
			changes[node.Name] = next.ID
			count(node, next.ID)
		}
	}
	return changes
}

func atWork(request *v1alpha1.Maintenance) bool { return request.In(v1alpha1.MaintenanceWorking) }

// first tries the repair before the driver, which a faulty card could fail, and both before MIG, whose layouts they destroy.
func (n *Node) first(suits func(*v1alpha1.Maintenance) bool) *v1alpha1.Maintenance {
	for _, request := range append([]*v1alpha1.Maintenance{n.Repair, n.Request}, n.Changes...) {
		if request != nil && suits(request) {
			return request
		}
	}
	return nil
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
