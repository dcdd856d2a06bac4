package runtimeguard

import (
	"context"
	"errors"
	"strings"
	"testing"

	"github.com/gpuwright/gpuwright/internal/node/containerdconfig"
	"github.com/gpuwright/gpuwright/internal/node/cri"
	"github.com/gpuwright/gpuwright/internal/node/host/hosttest"
)

const (
	config = "/etc/containerd/config.toml"
	dropIn = "/etc/containerd/conf.d/ours.toml"
)

// fakeRuntime reads its file when it starts: "cdi" turns that on, "bad" keeps it down, and "other" changes another setting.
type fakeRuntime struct {
	host   *hosttest.Host
	loaded string
	starts []string
	// killAt is the call during which the guard is killed, counted from 1.
	killAt, calls int
	kill          func()
}

func (r *fakeRuntime) killed() bool {
	if r.calls++; r.calls == r.killAt {
		r.kill()
	}
	return r.calls == r.killAt
}

func (r *fakeRuntime) Restart(ctx context.Context, _ string) error {
	if r.killed() {
		return ctx.Err()
	}
	r.loaded = r.host.Value(config)
	r.starts = append(r.starts, r.loaded)
	return nil
}

func (r *fakeRuntime) Await(ctx context.Context, _ string, _ *cri.Runtime) (*cri.Runtime, cri.Settings, error) {
	if r.killed() || r.loaded == "bad" {
		return nil, nil, errors.Join(ctx.Err(), errors.New("no answer"))
	}
	runtime, settings := &cri.Runtime{CDINote: "CDI is off"}, cri.Settings{"sandboxImage": "a"}
	if strings.Contains(r.loaded, "cdi") {
		runtime.CDIDir, settings["enableCDI"] = "/run/cdi", "true"
	}
	if strings.Contains(r.loaded, "other") {
		settings["sandboxImage"] = "b"
	}
	return runtime, settings, nil
}

func begin(t *testing.T, after string) (*Guard, *fakeRuntime) {
	t.Helper()
	h := hosttest.New(t)
	h.Write(config, "old")
	transaction := &Transaction{
		BootID: h.BootID(), Phase: Ready, Expect: Expectation{CDI: true, Exact: true},
		Edits: []containerdconfig.Edit{{Path: dropIn, After: "new", Mode: 0o600}, {Path: config, Before: "old", After: after, Mode: 0o644}},
	}
	if err := h.SaveState(stateFile, stateFormat, transaction); err != nil {
		t.Fatal(err)
	}
	runtime := &fakeRuntime{host: h, loaded: "old"}
	return &Guard{Root: h.Root, Runtime: runtime}, runtime
}

// finish does what the service does at its start.
func finish(t *testing.T, g *Guard) *Transaction {
	t.Helper()
	err := errors.Join(g.Recover(), g.Run(t.Context()))
	transaction, loadErr := Load(g.Root)
	if err != nil || loadErr != nil || !transaction.Finished() {
		t.Fatalf("%v, %v: %+v", err, loadErr, transaction)
	}
	if done := transaction.Phase == Done; g.Root.Exists(dropIn) != done || done && g.Root.Value(config) != "cdi" {
		t.Errorf("the files do not fit the phase %s", transaction.Phase)
	}
	return transaction
}

func TestOnlyTheExpectedChangeStays(t *testing.T) {
	for after, failure := range map[string]string{"cdi": "", "bad": "did not come back", "ignored": "CDI is off", "cdi other": "also changed sandboxImage"} {
		g, runtime := begin(t, after)
		got, starts := finish(t, g), after
		if failure != "" {
			starts += ",old"
		}
		if (got.Phase == Done) != (failure == "") || !strings.Contains(got.Failure, failure) || strings.Join(runtime.starts, ",") != starts {
			t.Errorf("%s: %s, %q, after the starts %q", after, got.Phase, got.Failure, runtime.starts)
		}
	}
}

func killAt(t *testing.T, after string, call int) (*Guard, *fakeRuntime) {
	t.Helper()
	g, runtime := begin(t, after)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	if runtime.killAt, runtime.kill = call, cancel; g.Run(ctx) == nil {
		t.Fatalf("%s: the guard has ended before call %d", after, call)
	}
	return g, runtime
}

func TestAKilledGuardGoesOn(t *testing.T) {
	for after, want := range map[string]struct {
		calls  int
		loaded string
	}{"cdi": {3, "cdi"}, "bad": {5, "old"}} {
		for call := 2; call <= want.calls; call++ {
			g, runtime := killAt(t, after, call)
			if finish(t, g); runtime.loaded != want.loaded || g.Root.Value(config) != want.loaded {
				t.Errorf("%s, killed at call %d: the runtime has %q", after, call, runtime.loaded)
			}
		}
	}
}

func TestAPowerCutBringsTheOldFilesBackBeforeTheRuntimeStarts(t *testing.T) {
	for call, want := range map[int]Phase{1: Abandoned, 2: Abandoned, 3: Abandoned, 4: Failed, 5: Failed} {
		g, runtime := killAt(t, "bad", call)
		runtime.host.Boot("next")
		runtime.starts = nil
		if err := g.Recover(); err != nil || g.Root.Value(config) != "old" {
			t.Errorf("call %d: %v, and the file has %q", call, err, g.Root.Value(config))
		}
		if got := finish(t, g); got.Phase != want || len(runtime.starts) > 0 {
			t.Errorf("call %d: %s, after the starts %q", call, got.Phase, runtime.starts)
		}
	}
}

func TestAnAdminsEditIsNeverOverwritten(t *testing.T) {
	unstarted, runtime := begin(t, "cdi")
	runtime.host.Write(config, "theirs")
	if got := finish(t, unstarted); got.Phase != Abandoned || unstarted.Root.Value(config) != "theirs" || len(runtime.starts) > 0 {
		t.Errorf("before the change: %+v", got)
	}

	failing, runtime := killAt(t, "bad", 3)
	runtime.host.Write(config, "theirs")
	runtime.host.Boot("next")
	if finish(t, failing); failing.Root.Value(config) != "theirs" {
		t.Error("during the change: the edit is lost")
	}
}
