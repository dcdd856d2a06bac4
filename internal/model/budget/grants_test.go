package budget

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
)

// fleet reads a node from each word: its phase, then * for a grant, ~ for settling, ! for down, and @ for the other policy and change.
func fleet(words, limit string) (nodes []Node) {
	for i, word := range strings.Fields(words) {
		node := Node{Name: fmt.Sprint(i), Up: !strings.Contains(word, "!"), Settling: strings.Contains(word, "~"), Budget: "a"}
		if strings.Contains(word, "@") {
			node.Budget = "b"
		}
		node.Request = &v1alpha1.Maintenance{ID: node.Budget, Phase: v1alpha1.MaintenancePhase(strings.TrimRight(word, "*~!@"))}
		if strings.Contains(word, "*") {
			node.Grant = node.Request.ID
		}
		if limit != "" {
			node.Limit = new(intstr.Parse(limit))
		}
		nodes = append(nodes, node)
	}
	slices.Reverse(nodes)
	return nodes
}

func TestGrants(t *testing.T) {
	for name, test := range map[string]struct{ nodes, limit, want string }{
		"one goes first":                   {"Requested Requested Requested", "3", "+0"},
		"and the rest wait for its proof":  {"Working* Requested Requested", "3", ""},
		"which includes being back":        {"Done*~ Requested", "3", ""},
		"it lets go":                       {"Done* Requested", "3", "-0"},
		"then the budget is used":          {"Done Requested Requested Requested", "2", "+1 +2"},
		"which is one unless set":          {"Done Requested Requested", "", "+1"},
		"a percentage rounds down":         {"Done Requested Requested Requested Requested", "50%", "+1 +2"},
		"but not to nothing":               {"Requested Requested", "1%", "+0"},
		"the cluster has a cap":            {"Done Requested Requested Requested Requested", "100%", "+1 +2 +3"},
		"each policy has a budget":         {"Draining* Requested Requested@", "1", "+2"},
		"a node that is down is skipped":   {"Requested! Preparing Requested", "1", "+2"},
		"one that dies keeps its place":    {"Done Working*!~ Requested", "1", ""},
		"work counts without a grant":      {"Done Working Requested", "1", ""},
		"a failure halts":                  {"Done Failed Requested", "3", ""},
		"and calls off drains, not work":   {"Done Failed Draining* Working*", "3", "-2"},
		"but does not halt another change": {"Failed Requested@", "1", "+1"},
		"zero pauses":                      {"Draining* Requested", "0", "-0"},
	} {
		changes := Grants(fleet(test.nodes, test.limit), 3)
		var got []string
		for _, node := range slices.Sorted(maps.Keys(changes)) {
			got = append(got, map[bool]string{true: "-", false: "+"}[changes[node] == ""]+node)
		}
		if strings.Join(got, " ") != test.want {
			t.Errorf("%s: got %v, want %s", name, got, test.want)
		}
	}
}

func TestANodeCannotInventARequest(t *testing.T) {
	gpuNode := &v1alpha1.GPUNode{}
	gpuNode.Spec.Driver.Change, gpuNode.Status.Maintenance = "ours", &v1alpha1.Maintenance{ID: "its own", Phase: v1alpha1.MaintenanceRequested}
	if got := RequestOf(gpuNode); got != nil {
		t.Errorf("got %+v", got)
	}
}

func TestARepairSharesTheBudgetAndNoHalt(t *testing.T) {
	nodes := fleet("Requested Requested Failed", "")
	slices.Reverse(nodes)
	nodes[1].Repair = &v1alpha1.Maintenance{ID: "repair", Phase: v1alpha1.MaintenanceRequested}
	want := func(changes string) {
		t.Helper()
		if got := fmt.Sprint(Grants(nodes, 3)); got != changes {
			t.Errorf("got %s, want %s", got, changes)
		}
	}
	want("map[1:repair]")
	nodes[1].Grant, nodes[2].Request = "repair", nil
	want("map[]")
	// The breaker calls off a drain, and does not hold up a change of driver, which may be the cure.
	nodes[1].RepairStopped = true
	want("map[1:]")
	nodes[1].Grant, nodes[0].Request = "", nil
	want("map[1:a]")
	nodes[1].Repair.Phase = v1alpha1.MaintenanceWorking
	want("map[]")
}

func TestTheBreaker(t *testing.T) {
	for _, test := range []struct {
		nodes, failing int
		recovery       v1alpha1.Recovery
		open           bool
	}{{2, 2, "Reset", false}, {3, 3, "Reboot", true}, {100, 10, "Reset", false}, {100, 11, "Reset", true}, {3, 3, "Manual", false}} {
		gpuNodes := make([]*v1alpha1.GPUNode, test.nodes)
		for i := range gpuNodes {
			gpuNodes[i] = &v1alpha1.GPUNode{}
			if gpuNodes[i].Status.GPUs = make([]v1alpha1.GPU, 1); i < test.failing {
				gpuNodes[i].Status.GPUs[0] = v1alpha1.GPU{State: v1alpha1.GPUUnhealthy, Fault: &v1alpha1.Fault{Recovery: test.recovery}}
			}
		}
		if (DefaultBreaker.Open(gpuNodes) != nil) != test.open {
			t.Errorf("wrong for %+v", test)
		}
	}
}

func TestANodeGetsNoRepairThatItsPolicyDoesNotAllow(t *testing.T) {
	gpuNode := &v1alpha1.GPUNode{}
	gpuNode.Spec.Health.Repair, gpuNode.Spec.Maintenance = v1alpha1.RecoveryReset, &v1alpha1.MaintenanceGrant{ID: "x"}
	gpuNode.Status.Repair = &v1alpha1.Maintenance{ID: "x", Phase: v1alpha1.MaintenanceDraining, Recovery: v1alpha1.RecoveryReboot}
	if RepairOf(gpuNode) != nil || Granted(gpuNode) != nil {
		t.Error("a reboot counts under a policy that allows only resets")
	}
	// Nor can it pass one off as a change of driver.
	if gpuNode.Status.Maintenance, gpuNode.Status.Repair = gpuNode.Status.Repair, nil; ReachOf(gpuNode, Granted(gpuNode)) != GPUPods {
		t.Error("a change of driver drains as a reboot does")
	}
}

func TestAFailedMIGChangeHoldsBackOnlyTheSameChange(t *testing.T) {
	change := func(id string, phase v1alpha1.MaintenancePhase) *v1alpha1.Maintenance {
		return &v1alpha1.Maintenance{ID: id, Phase: phase, Indices: []int32{0}}
	}
	got := Grants([]Node{
		{Name: "a", Up: true, Changes: []*v1alpha1.Maintenance{change("seven", v1alpha1.MaintenanceFailed)}},
		{Name: "b", Up: true, Changes: []*v1alpha1.Maintenance{change("seven", v1alpha1.MaintenanceRequested)}},
		{Name: "c", Up: true, Changes: []*v1alpha1.Maintenance{change("two", v1alpha1.MaintenanceRequested)}, Halted: true}, // which is about its driver
	}, 10)
	if len(got) != 1 || got["c"] != "two" {
		t.Errorf("the grants are %v", got)
	}
}
