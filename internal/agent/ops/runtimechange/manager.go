// Package runtimechange brings a node's container runtime in line with spec.runtime, as a maintenance, and undoes that.
// With no such policy and nothing to undo it does not look at the runtime at all.
package runtimechange

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/agent/maintenance"
	"github.com/gpuwright/gpuwright/internal/model/findings"
	"github.com/gpuwright/gpuwright/internal/node/host"
	"github.com/gpuwright/gpuwright/internal/node/inject"
	"github.com/gpuwright/gpuwright/internal/node/inventory"
	"github.com/gpuwright/gpuwright/internal/node/runtimeguard"
)

const (
	// Poll is how often to look while the guard is at work.
	Poll = time.Second

	stateFile   = "runtime.json"
	stateFormat = 1
	// repeatPause keeps a file that something else keeps rewriting from having the runtime restarted over and over.
	repeatPause = 10 * time.Minute
)

// Config is what a Manager works with.
type Config struct {
	Root    host.Root
	Tracker *maintenance.Tracker
	// HandlerSource and GuardSource are the programs in our own image.
	HandlerSource, GuardSource string
	Now                        func() time.Time
}

// state is saved before what it names is made.
type state struct {
	// Dir holds the handler and the guard.
	Dir string `json:"dir,omitempty"`
	// Files may have edits of ours.
	Files []string `json:"files,omitempty"`
	// Main is containerd's own file, for an undo that has no policy to name it.
	Main string `json:"main,omitempty"`
	// CDI is true if the files may be what turns it on.
	CDI   bool   `json:"cdi,omitempty"`
	Model string `json:"model,omitempty"`
	// Made is the subject of the last change that the guard has made, and MadeAt when.
	Made   string    `json:"made,omitempty"`
	MadeAt time.Time `json:"madeAt,omitzero"`
}

// Manager belongs to the agent's loop.
type Manager struct {
	Config
	state state

	settings *v1alpha1.RuntimeSettings
	warning  *v1alpha1.Finding
	// askedFor is the change that settings is about.
	askedFor string
	// checked is the fingerprint of the last change that has passed its checks.
	checked string
	// copied and installed are true once this process has put its own program on the host, and made that the handler.
	copied, installed bool
	// left is what an uninstall has given up on.
	left *v1alpha1.Finding
}

// Open reads what an earlier agent left. With host.ErrDamagedState it also returns a manager that works.
func Open(config Config) (*Manager, error) {
	m := &Manager{Config: config}
	err := m.Root.LoadState(stateFile, stateFormat, &m.state)
	if err != nil {
		m.state = state{Dir: m.existingDir()}
	}
	return m, err
}

func (m *Manager) save() error { return m.Root.SaveState(stateFile, stateFormat, m.state) }

func (m *Manager) hasTraces() bool { return m.state.Dir != "" || len(m.state.Files) > 0 }

// Step takes the next step. It returns true if the runtime may have changed since the survey.
func (m *Manager) Step(ctx context.Context, s *inventory.Survey, spec *v1alpha1.GPUNodeSpec) (again bool) {
	again, err := m.step(ctx, s, spec)
	if ctx.Err() == nil {
		m.note(err)
	}
	return again
}

// Serve tells a handler whom to give which GPUs. It is for every pass, also one that can take no step.
func (m *Manager) Serve(policy *v1alpha1.RuntimePolicy, description *inject.Description, gpus []v1alpha1.GPU) {
	if m.state.Dir == "" {
		return
	}
	var outdated error
	if policy.Handler != "" {
		outdated = m.renewHook()
	}
	if policy.Handler == "" || outdated != nil {
		description = nil
	}
	m.note(errors.Join(outdated, m.restrictHandler(policy), m.describeGPUs(description, gpus)))
}

func (m *Manager) note(err error) {
	if err != nil {
		m.settings = cmp.Or(m.settings, &v1alpha1.RuntimeSettings{})
		m.settings.Applied, m.settings.Problem = false, findings.New(v1alpha1.ReasonHostSetupFailed, "The agent cannot go on with the runtime's settings: %v", err)
	}
}

func (m *Manager) step(ctx context.Context, s *inventory.Survey, spec *v1alpha1.GPUNodeSpec) (again bool, err error) {
	policy, id := &spec.Runtime.RuntimePolicy, spec.Runtime.ChangeID()
	if id != m.askedFor && m.settings != nil { // this pass may not get to look at the runtime
		m.settings.Applied, m.settings.Problem = false, nil
	}
	m.askedFor = id
	if !policy.Asks() && !m.hasTraces() {
		if m.settings, m.warning = nil, nil; spec.Runtime.Change != "" {
			m.settings = &v1alpha1.RuntimeSettings{Applied: true}
		}
		return false, m.Tracker.Advance(nil, nil, m.Now())
	}
	if ended, busy, err := m.awaitGuard(ctx); busy || ended != nil || err != nil {
		return ended != nil && err == nil, err
	}
	if s.Runtime == nil || s.RuntimeError != nil {
		return false, nil
	}

	c := m.examine(ctx, s, policy)
	m.settings, m.warning = &v1alpha1.RuntimeSettings{Diff: c.diff, Problem: c.problem}, c.warning
	if c.transaction == nil {
		if m.settings.Applied = c.problem == nil; m.Tracker.Working(id) {
			err = m.Tracker.End(c.problem)
		}
		if m.settings.Applied {
			err = errors.Join(err, m.settle(c, s))
		}
		if spec.Runtime.Change == "" && !m.hasTraces() {
			m.settings = nil
		}
		if m.Tracker.Report().In(v1alpha1.MaintenanceFailed) && m.Tracker.Report().ID == id {
			return false, err
		}
		return false, errors.Join(err, m.Tracker.Advance(nil, nil, m.Now()))
	}
	if c.subject == m.state.Made && m.Now().Sub(m.state.MadeAt) < repeatPause && c.problem == nil {
		m.settings.Problem = findings.New(v1alpha1.ReasonRuntimeChangeRefused,
			"Something has rewritten %s just after gpuwright edited it, which gpuwright does again only after %.0f minutes", c.transaction.Edits[0].Path, repeatPause.Minutes())
	}
	request := &maintenance.Request{
		ID: id, Purpose: c.purpose, SparesPods: !c.endsCDI, Prepared: m.settings.Problem == nil,
		Busy: func() *v1alpha1.Finding { return nil },
	}
	if err := m.Tracker.Advance(request, spec.Maintenance, m.Now()); err != nil || !m.Tracker.Working(id) {
		return false, err
	}
	if !request.Prepared {
		return false, m.Tracker.End(m.settings.Problem)
	}
	return false, m.begin(ctx, c)
}

func (m *Manager) begin(ctx context.Context, c *change) error {
	slog.Info("changing the runtime", "unit", c.transaction.Unit, "diff", c.diff)
	m.state.Files = slices.Compact(slices.Sorted(slices.Values(slices.Concat(m.state.Files, c.files))))
	m.state.Main, m.state.Model, m.state.CDI = c.main, c.model, m.state.CDI || c.transaction.Expect.CDI
	m.state.Made, m.state.MadeAt = c.subject, time.Time{}
	if err := m.chooseDir(); err != nil {
		return err
	}
	// The sweep would take the guard away just when a power cut calls for it.
	if err := errors.Join(m.Root.Remove(sweepFile), m.save()); err != nil {
		return err
	}
	return runtimeguard.Begin(ctx, m.Root, m.GuardSource, m.state.Dir, c.transaction)
}

// awaitGuard returns a transaction that has just ended, or whether one is still under way.
func (m *Manager) awaitGuard(ctx context.Context) (ended *runtimeguard.Transaction, busy bool, err error) {
	t, err := runtimeguard.Load(m.Root)
	if t == nil {
		return nil, false, err
	}
	if !t.Finished() {
		if err := m.chooseDir(); err != nil {
			return nil, true, err
		}
		return nil, true, runtimeguard.Resume(ctx, m.Root, m.GuardSource, m.state.Dir, t)
	}
	switch working := m.Tracker.Report().In(v1alpha1.MaintenanceWorking); {
	case t.Phase == runtimeguard.Done:
		m.state.MadeAt = m.Now()
		if err = m.save(); working {
			err = errors.Join(err, m.Tracker.End(nil))
		}
	case t.Phase == runtimeguard.Failed && working:
		err = m.Tracker.End(findings.New(v1alpha1.ReasonRuntimeChangeFailed, "The cause: %s", t.Failure))
	}
	if err != nil {
		return nil, false, err
	}
	return t, false, runtimeguard.Dismiss(ctx, m.Root, m.state.Dir)
}

// settle forgets what a runtime that is as wanted no longer has.
func (m *Manager) settle(c *change, s *inventory.Survey) error {
	m.state.Files, m.state.CDI = c.files, c.cdi && len(c.files) > 0
	if len(c.files) == 0 {
		m.state.Main, m.state.Model = "", ""
	}
	if !c.handler && m.state.Dir != "" {
		if err := m.retireHandler(s.Runtime); err != nil {
			return err
		}
	}
	if !m.hasTraces() {
		m.state = state{}
		return m.Root.Remove(host.StateDir + "/" + stateFile)
	}
	return m.save()
}

// Describe adds the settings to a report.
func (m *Manager) Describe(report *v1alpha1.Report) {
	report.RuntimeSettings = m.settings.DeepCopy()
	if m.warning != nil {
		report.Warnings = append(report.Warnings, *m.warning)
	}
}

// HostChanges lists what an uninstall would undo.
func (m *Manager) HostChanges() (changes []v1alpha1.HostChange) {
	for _, file := range m.state.Files {
		changes = append(changes, v1alpha1.HostChange{Kind: "Edit", Target: file})
	}
	if dir := cmp.Or(m.state.Dir, m.existingDir()); dir != "" {
		changes = append(changes, v1alpha1.HostChange{Kind: string(host.ChangeDir), Target: dir, UntilReboot: m.state.Dir == ""})
	}
	return changes
}
