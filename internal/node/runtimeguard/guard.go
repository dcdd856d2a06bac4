// Package runtimeguard changes a runtime's configuration as a transaction. It runs on the host as a service of its own,
// so that the old files come back with neither the agent nor the kubelet there, and after a power cut.
package runtimeguard

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"path"
	"slices"
	"strings"

	"github.com/gpuwright/gpuwright/internal/node/containerdconfig"
	"github.com/gpuwright/gpuwright/internal/node/cri"
	"github.com/gpuwright/gpuwright/internal/node/host"
)

const (
	stateFile   = "runtime-guard.json"
	stateFormat = 1
)

// Phase is how far a transaction has come. Each is saved before what it names is begun.
type Phase string

// The phases. An abandoned transaction has left all as it was, through no fault of its change.
const (
	Ready     Phase = "Ready"
	Applying  Phase = "Applying"
	Restoring Phase = "Restoring"
	Done      Phase = "Done"
	Failed    Phase = "Failed"
	Abandoned Phase = "Abandoned"
)

// Transaction is written by the agent, and from then on only by the guard.
type Transaction struct {
	BootID string                  `json:"bootID"`
	Edits  []containerdconfig.Edit `json:"edits"`
	Unit   string                  `json:"unit"`
	Socket string                  `json:"socket"`
	// RestartsItself is true where the edits alone have the runtime restarted.
	RestartsItself bool        `json:"restartsItself,omitempty"`
	Expect         Expectation `json:"expect"`

	Phase    Phase        `json:"phase"`
	Settings cri.Settings `json:"settings,omitempty"`
	Failure  string       `json:"failure,omitempty"`
}

// Finished reports whether the guard has nothing left to do.
func (t *Transaction) Finished() bool {
	return slices.Contains([]Phase{Done, Failed, Abandoned}, t.Phase)
}

// Load returns the host's transaction, or nil.
func Load(root host.Root) (t *Transaction, err error) {
	if err := root.LoadState(stateFile, stateFormat, &t); err != nil {
		return nil, err
	}
	return t, nil
}

// Runtime is what the guard watches over.
type Runtime interface {
	// Restart returns when the service manager has done so.
	Restart(ctx context.Context, unit string) error
	// Await returns a runtime that is ready, and that has started since an earlier one if that is not nil.
	Await(ctx context.Context, socket string, since *cri.Runtime) (*cri.Runtime, cri.Settings, error)
}

// Guard carries out the host's transaction.
type Guard struct {
	Root    host.Root
	Runtime Runtime
}

// Recover runs before the runtime starts. It puts back the files of a transaction that the last boot did not finish.
func (g *Guard) Recover() error {
	t, err := Load(g.Root)
	if t == nil || t.Finished() || t.BootID == g.Root.BootID() {
		return err
	}
	slog.Info("the host went down during a change; restoring the files")
	if err := g.restore(t); err != nil {
		return err
	}
	if t.Phase == Restoring {
		return g.enter(t, Failed)
	}
	return g.enter(t, Abandoned)
}

// Run takes the transaction to its end, from wherever a guard that was killed has left it.
func (g *Guard) Run(ctx context.Context) error {
	t, err := Load(g.Root)
	if t == nil || t.Finished() {
		return err
	}
	var before *cri.Runtime
	if t.Phase == Ready {
		before, t.Settings, err = g.Runtime.Await(ctx, t.Socket, nil)
		if err != nil || slices.ContainsFunc(t.Edits, func(edit containerdconfig.Edit) bool { return !g.holds(edit.Path, edit.Before) }) {
			slog.Info("the runtime or its files are no longer as planned", "err", err)
			return errors.Join(ctx.Err(), g.enter(t, Abandoned))
		}
		if err := g.enter(t, Applying); err != nil {
			return err
		}
	}
	if t.Phase == Applying {
		failure := g.apply(ctx, t, before)
		if ctx.Err() != nil {
			return ctx.Err()
		}
		if failure == nil {
			return g.enter(t, Done)
		}
		t.Failure = failure.Error()
		// A full disk must not keep the old files from coming back.
		if err := g.enter(t, Restoring); err != nil {
			slog.Warn("going on unrecorded", "err", err)
		}
	}
	rehomeContainers(g.Root)
	if err := g.restore(t); err != nil {
		return err
	}
	if err = g.Runtime.Restart(ctx, t.Unit); err == nil {
		_, _, err = g.Runtime.Await(ctx, t.Socket, nil)
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if err != nil {
		t.Failure += fmt.Sprintf(". With its old files it has not come back either: %v", err)
	}
	return g.enter(t, Failed)
}

// apply takes before to be nil if an earlier guard may have written the files.
func (g *Guard) apply(ctx context.Context, t *Transaction, before *cri.Runtime) error {
	rehomeContainers(g.Root)
	for _, edit := range t.Edits {
		if err := g.write(edit, edit.After); err != nil {
			return err
		}
	}
	if !t.RestartsItself || before == nil {
		if err := g.Runtime.Restart(ctx, t.Unit); err != nil {
			return fmt.Errorf("%s did not start: %w", t.Unit, err)
		}
	}
	runtime, settings, err := g.Runtime.Await(ctx, t.Socket, before)
	if err != nil {
		return fmt.Errorf("%s did not come back: %w", t.Unit, err)
	}
	return t.Expect.check(runtime, t.Settings, settings)
}

// restore spares a file that somebody else has written since.
func (g *Guard) restore(t *Transaction) (failures error) {
	for _, edit := range slices.Backward(t.Edits) {
		if g.holds(edit.Path, edit.After) {
			failures = errors.Join(failures, g.write(edit, edit.Before))
		}
	}
	return failures
}

func (g *Guard) holds(file, text string) bool {
	content, err := g.Root.ReadFile(file)
	return (err == nil || errors.Is(err, fs.ErrNotExist)) && string(content) == text
}

func (g *Guard) write(edit containerdconfig.Edit, text string) error {
	if text != "" {
		return g.Root.Put(host.File{Path: edit.Path, Content: []byte(text), Mode: fs.FileMode(edit.Mode), Inherits: true})
	}
	err := g.Root.Remove(edit.Path)
	if dir := path.Dir(edit.Path); strings.HasSuffix(dir, ".toml.d") {
		_ = g.Root.Remove(dir) // a template's, which stays if others have files there
	}
	return err
}

func (g *Guard) enter(t *Transaction, phase Phase) error {
	slog.Info("the change to the runtime", "phase", phase, "failure", t.Failure)
	t.Phase = phase
	return g.Root.SaveState(stateFile, stateFormat, t)
}
