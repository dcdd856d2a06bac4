//go:build e2e

package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/gpuwright/gpuwright/lab/gpusim"
)

// patience is only ever used up by a test that fails.
const patience = 4 * time.Minute

type result struct {
	stdout, stderr string
	code           int
}

func (r result) String() string {
	return fmt.Sprintf("exit code %d\nstdout: %s\nstderr: %s", r.code, r.stdout, r.stderr)
}

// try runs a program, which may fail. It also works in a cleanup, when the test's own context has ended.
func try(t testing.TB, stdin string, command ...string) result {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), 2*patience)
	defer cancel()
	var stdout, stderr strings.Builder
	cmd := exec.CommandContext(ctx, command[0], command[1:]...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(stdin), &stdout, &stderr
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	if err := cmd.Run(); err != nil && !errors.As(err, new(*exec.ExitError)) {
		t.Fatalf("%q: %v", command, err)
	}
	return result{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// run runs a program that has to succeed, and returns its output.
func run(t testing.TB, command ...string) string {
	t.Helper()
	got := try(t, "", command...)
	if got.code != 0 {
		t.Fatalf("%q: %s", command, got)
	}
	return strings.TrimSpace(got.stdout)
}

func onNode(t testing.TB, node, script string) string {
	t.Helper()
	return run(t, "lab", "exec", node, "--", "sh", "-ec", script)
}

func decode[T any](t testing.TB, text string) (value T) {
	t.Helper()
	if err := json.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%v in %s", err, text)
	}
	return value
}

// hardware is the simulation's own account of a node, against which the product's is checked.
func hardware(t testing.TB, node string) gpusim.Status {
	t.Helper()
	return decode[gpusim.Status](t, run(t, "lab", "gpu", node, "status"))
}

// breakGPU gives a GPU a fault until the test ends.
func breakGPU(t testing.TB, node, index string, fault ...string) {
	t.Helper()
	run(t, append([]string{"lab", "gpu", node, index}, fault...)...)
	t.Cleanup(func() { run(t, "lab", "gpu", node, index, "heal") })
}

// until returns undo, which runs when it is first called or else when the test ends.
func until(t testing.TB, undo func()) func() {
	undo = sync.OnceFunc(undo)
	t.Cleanup(undo)
	return undo
}

// apply creates objects until the test ends or it calls the result.
func apply(t testing.TB, manifests string) (remove func()) {
	t.Helper()
	manifests = "---\n" + manifests // kubectl would take what starts with a brace for JSON
	if got := try(t, manifests, "kubectl", "apply", "--server-side", "-f", "-"); got.code != 0 {
		t.Fatal(got)
	}
	return until(t, func() { try(t, manifests, "kubectl", "delete", "--ignore-not-found", "-f", "-") })
}

func taint(t testing.TB, node, taint string) (remove func()) {
	t.Helper()
	run(t, "kubectl", "taint", "node", node, taint)
	return until(t, func() { run(t, "kubectl", "taint", "node", node, taint+"-") })
}

// addNode adds a node until the test ends.
func addNode(t testing.TB, spec string) {
	t.Helper()
	run(t, "lab", "add", spec)
	name, _, _ := strings.Cut(spec, ":")
	t.Cleanup(func() { run(t, "lab", "remove", name) })
}

func eventually(t testing.TB, check func() error) {
	t.Helper()
	if err := within(patience, check); err != nil {
		t.Fatalf("still so after %s: %v\n%s", patience, err, try(t, "", "kubectl", "get", "gpunodes,pods", "-A", "-o", "wide").stdout)
	}
}

// within returns nil as soon as check does, or else its last error.
func within(limit time.Duration, check func() error) error {
	for deadline := time.Now().Add(limit); ; {
		began := time.Now()
		if err := check(); err == nil || time.Now().After(deadline) {
			return err
		}
		// A check that runs a program would otherwise take the cores from what it waits for.
		time.Sleep(min(max(4*time.Since(began), time.Second/4), 2*time.Second))
	}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantText(t testing.TB, got string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(got, want) {
			t.Errorf("want %q in:\n%s", want, got)
		}
	}
}
