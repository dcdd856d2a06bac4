package cluster

import (
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"github.com/gpuwright/gpuwright/lab/internal/network"
	"github.com/gpuwright/gpuwright/lab/internal/node"
	"github.com/gpuwright/gpuwright/lab/internal/progress"
	"github.com/gpuwright/gpuwright/lab/internal/spec"
)

func TestEnvironment(t *testing.T) {
	got := environment([]string{"HTTPS_PROXY=p", "no_proxy=n", "GOPROXY=g", "KUBECONFIG=home", "KUBE=k"}, "KUBECONFIG=lab")
	if diff := cmp.Diff([]string{"GOPROXY=g", "KUBE=k", "KUBECONFIG=lab"}, got); diff != "" {
		t.Errorf("environment (-want +got):\n%s", diff)
	}
}

func TestPlanNodes(t *testing.T) {
	existing := []node.Node{{Spec: spec.Node{Name: "a"}, Slot: 1}, {Spec: spec.Node{Name: "c"}, Slot: 3}}
	added, err := Lab{}.planNodes(state{}, existing, []spec.Node{{Name: "b"}, {Name: "d"}})
	if err != nil {
		t.Fatal(err)
	}
	if added[0].Slot != 2 || added[1].Slot != 4 {
		t.Errorf("got slots %d and %d, want the free ones, 2 and 4", added[0].Slot, added[1].Slot)
	}
	for want, specs := range map[string][]spec.Node{
		"already has a node c": {{Name: "c"}},
		"addresses for":        make([]spec.Node, network.MaxNodes-1),
	} {
		if _, err := (Lab{}).planNodes(state{}, existing, specs); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got error %v, want one with %q", err, want)
		}
	}
}

func TestAnAddonComesWithItsFirstNodeAndGoesWithItsLast(t *testing.T) {
	nodes := func(distros ...spec.Distro) (nodes []node.Node) {
		for _, distro := range distros {
			nodes = append(nodes, node.Node{Spec: spec.Node{Distro: distro}})
		}
		return nodes
	}
	got := newAddons(nodes(spec.Kubeadm, spec.K3s, spec.OKD, spec.OKD), nodes(spec.RKE2))
	if diff := cmp.Diff([]string{"openshift"}, got); diff != "" {
		t.Errorf("add-ons (-want +got):\n%s", diff)
	}
}

func TestCheckReady(t *testing.T) {
	for _, test := range []struct {
		name, bootID, taint string
		status              corev1.ConditionStatus
		ready               bool
	}{
		{"ready, with a user's taint", "new", "example.com/busy", corev1.ConditionTrue, true},
		{"ready before the reboot", "old", "", corev1.ConditionTrue, false},
		{"not ready", "new", "", corev1.ConditionFalse, false},
		{"not yet schedulable", "new", corev1.TaintNodeNotReady, corev1.ConditionTrue, false},
	} {
		var object corev1.Node
		object.Spec.Taints = []corev1.Taint{{Key: test.taint}}
		object.Status.NodeInfo.BootID = test.bootID
		object.Status.Conditions = []corev1.NodeCondition{{Type: corev1.NodeReady, Status: test.status}}
		if err := checkReady(&object, "new"); (err == nil) != test.ready {
			t.Errorf("%s: got %v", test.name, err)
		}
	}
}

func TestALabThatIsNotUpLeavesNoState(t *testing.T) {
	parent := t.TempDir()
	lab := Lab{name: "x", dir: filepath.Join(parent, "x"), log: progress.New(io.Discard)}
	if err := lab.Add(t.Context(), []spec.Node{{Name: "n1"}}); err == nil || !strings.Contains(err.Error(), "lab up") {
		t.Errorf("add: got error %v, want one that says how to start a lab", err)
	}
	if err := lab.Down(t.Context()); err != nil {
		t.Errorf("down: %v", err)
	}
	if entries, err := os.ReadDir(parent); err != nil || len(entries) != 0 {
		t.Errorf("left %v (%v)", entries, err)
	}
}
