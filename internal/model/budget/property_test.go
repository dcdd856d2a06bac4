package budget

import (
	"fmt"
	"testing"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/intstr"
	"pgregory.net/rapid"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/model/operation"
)

// Agents move at any pace, and one may fail and be removed. No more nodes than the limit are ever disrupted,
// none starts after a failure, and without one all finish.
func TestARolloutKeepsToItsBudgetAndEnds(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		kind, limit := rapid.SampledFrom(operation.Kinds).Draw(t, "kind"), rapid.IntRange(1, 4).Draw(t, "limit")
		given, failed := Fleet{Limit: 3}, false
		for i := range rapid.IntRange(1, 8).Draw(t, "nodes") {
			request := &v1alpha1.Maintenance{ID: "change", Phase: v1alpha1.MaintenanceRequested}
			given.Nodes = append(given.Nodes, Node{
				Name: fmt.Sprint(i), UID: types.UID(fmt.Sprint(i)), Up: true, Limit: new(intstr.FromInt(limit)), Operations: []operation.Operation{{Kind: kind, Maintenance: request}},
			})
		}
		decide := func() {
			decision, disrupted := Decide(given), 0
			for i := range given.Nodes {
				node := &given.Nodes[i]
				if id, changed := decision.Grants[node.Name]; changed && id != "" && failed {
					t.Fatalf("%s starts after a failure", node.Name)
				} else if changed {
					node.Grant = id
				}
				if node.Halts = decision.Places[node.Name].Halts; node.Grant != "" || atWork(node.Operations[0]) {
					disrupted++
				}
			}
			if disrupted > min(limit, given.Limit) {
				t.Fatalf("%d nodes are disrupted", disrupted)
			}
		}
		step := func(node *Node, fails bool) {
			switch op := node.Operations[0]; {
			case op.Pending() && node.Grant == "":
				op.Phase = v1alpha1.MaintenanceRequested
			case op.In(v1alpha1.MaintenanceRequested):
				op.Phase = v1alpha1.MaintenanceDraining
			case op.In(v1alpha1.MaintenanceDraining):
				op.Phase = v1alpha1.MaintenanceWorking
			case atWork(op) && fails:
				op.Phase, failed = v1alpha1.MaintenanceFailed, true
			case atWork(op):
				op.Phase = v1alpha1.MaintenanceDone
			case op.In(v1alpha1.MaintenanceFailed):
				node.Up, node.Grant, op.Phase = false, "", "" // it is gone
			}
			decide()
		}
		for _, at := range rapid.SliceOfN(rapid.IntRange(0, len(given.Nodes)-1), 0, 60).Draw(t, "order") {
			step(&given.Nodes[at], rapid.IntRange(0, 3).Draw(t, "luck") == 0)
		}
		for i := range 6 * len(given.Nodes) * len(given.Nodes) {
			step(&given.Nodes[i%len(given.Nodes)], false)
		}
		for _, node := range given.Nodes {
			if !failed && (node.Grant != "" || !node.Operations[0].In(v1alpha1.MaintenanceDone)) {
				t.Fatalf("%s is left in %s with the grant %q", node.Name, node.Operations[0].Phase, node.Grant)
			}
		}
	})
}
