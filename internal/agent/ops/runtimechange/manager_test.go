package runtimechange

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/agent/engine"
	"github.com/gpuwright/gpuwright/internal/node/host/hosttest"
	"github.com/gpuwright/gpuwright/internal/node/inventory"
)

func TestANewRequestIsNotAppliedWhileTheRuntimeIsAway(t *testing.T) {
	m, err := Open(Config{Root: hosttest.New(t).Root, Tracker: &engine.Tracker{}, Now: time.Now})
	if err != nil {
		t.Fatal(err)
	}
	applied := func(runtime v1alpha1.NodeRuntime) bool {
		var report v1alpha1.Report
		m.Observe(t.Context(), &engine.Pass{Survey: &inventory.Survey{}, Spec: &v1alpha1.GPUNodeSpec{Runtime: runtime}})
		m.Describe(&report)
		return report.RuntimeSettings != nil && report.RuntimeSettings.Applied
	}
	if !applied(v1alpha1.NodeRuntime{Change: "first"}) {
		t.Error("a policy that asks for nothing is not applied")
	}
	if applied(v1alpha1.NodeRuntime{Change: "second", RuntimePolicy: v1alpha1.RuntimePolicy{Handler: "nvidia"}}) {
		t.Error("the answer to the first policy stands for the second")
	}
}

func TestAnotherReleasesHandlerIsReplacedThoughNoStepCanBeTaken(t *testing.T) {
	source := filepath.Join(t.TempDir(), "hook")
	if err := os.WriteFile(source, []byte("new"), 0o600); err != nil {
		t.Fatal(err)
	}
	h := hosttest.New(t)
	m, err := Open(Config{Root: h.Root, HandlerSource: source, Now: time.Now})
	if err != nil {
		t.Fatal(err)
	}
	m.state.Dir = "/opt/handler"
	policy := &v1alpha1.RuntimePolicy{Handler: "nvidia"}
	if m.Serve(t.Context(), policy, nil, nil); h.Exists(m.hook()) {
		t.Error("a handler is installed with no step")
	}
	h.Write(m.hook(), "old")
	m.Serve(t.Context(), policy, nil, nil)
	if content, err := h.ReadFile(m.hook()); err != nil || string(content) != "new" {
		t.Errorf("the program is %q (%v)", content, err)
	}
}
