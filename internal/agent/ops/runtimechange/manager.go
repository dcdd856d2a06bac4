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
	"github.com/gpuwright/gpuwright/internal/agent/engine"
	"github.com/gpuwright/gpuwright/internal/model/device"
	"github.com/gpuwright/gpuwright/internal/model/facts"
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
	Tracker *engine.Tracker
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

// Manager is the steps of operation.Runtime.
type Manager struct {
	engine.NoSteps
	Config
	state state
	// change is what this pass has found, or nil if it has not compared the runtime with the spec.
	change *change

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

// Serve tells a handler whom to give which GPUs. It is for every pass, also one that can take no step.
func (m *Manager) Serve(ctx context.Context, policy *v1alpha1.RuntimePolicy, description *inject.Description, devices []device.Device) {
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
	m.note(ctx, errors.Join(outdated, m.restrictHandler(policy), m.describeGPUs(description, devices)))
}

func (m *Manager) note(ctx context.Context, err error) {
	if err != nil && ctx.Err() == nil {
		m.settings = cmp.Or(m.settings, &v1alpha1.RuntimeSettings{})
		m.settings.Applied, m.settings.Problem = false, findings.New(v1alpha1.ReasonHostSetupFailed, "The agent cannot go on with the runtime's settings: %v", err)
	}
}

// Observe compares the runtime with the spec, once the guard has finished any change that is under way.
func (m *Manager) Observe(ctx context.Context, pass *engine.Pass) {
	s, spec := pass.Survey, &pass.Spec.Runtime
	if m.change = nil; pass.Spec.Provisional {
		return
	}
	if spec.ChangeID() != m.askedFor && m.settings != nil { // this pass may not get to look at the runtime
		m.settings.Applied, m.settings.Problem = false, nil
	}
	if m.askedFor = spec.ChangeID(); !spec.Asks() && !m.hasTraces() {
		if m.settings, m.warning, pass.Facts.Runtime.Compared = nil, nil, true; spec.Change != "" {
			m.settings = &v1alpha1.RuntimeSettings{Applied: true}
		}
		return
	}
	if ended, busy, err := m.awaitGuard(ctx); busy || ended != nil || err != nil {
		pass.Again = ended != nil && err == nil
		m.note(ctx, err)
		return
	}
	if s.Runtime == nil || s.RuntimeError != nil {
		return
	}
	c := m.examine(ctx, s, &spec.RuntimePolicy)
	if c.transaction != nil && c.subject == m.state.Made && m.Now().Sub(m.state.MadeAt) < repeatPause && c.problem == nil {
		c.problem = findings.New(v1alpha1.ReasonRuntimeChangeRefused,
			"Something has rewritten %s just after gpuwright edited it, which gpuwright does again only after %.0f minutes", c.transaction.Edits[0].Path, repeatPause.Minutes())
	}
	m.change, m.warning = c, c.warning
	m.settings = &v1alpha1.RuntimeSettings{Diff: c.diff, Problem: c.problem, Applied: c.transaction == nil && c.problem == nil}
	if pass.Facts.Runtime = (facts.Runtime{Compared: true, Edited: m.hasTraces()}); c.transaction != nil {
		pass.Facts.Runtime.Change = &facts.RuntimeChange{Purpose: c.purpose, EndsCDI: c.endsCDI, Refused: c.problem != nil}
	}
}

// Verify ends work that has nothing left to do, or has failed its checks. The guard's verdict ends any other.
func (m *Manager) Verify(pass *engine.Pass) error {
	if c := m.change; pass.Facts.Examined && c != nil && m.Tracker.Working(pass.Spec.Runtime.ChangeID()) && (c.transaction == nil || c.problem != nil) {
		return m.Tracker.End(c.problem)
	}
	return nil
}

// Apply hands a change to the guard, or clears away what a runtime that is as wanted no longer needs.
func (m *Manager) Apply(ctx context.Context, pass *engine.Pass) error {
	switch c := m.change; {
	case c == nil || !pass.Facts.Examined:
	case m.settings.Applied:
		err := m.forgetRemoved(c, pass.Survey)
		if pass.Spec.Runtime.Change == "" && !m.hasTraces() {
			m.settings = nil
		}
		m.note(ctx, err)
	case m.Tracker.Working(pass.Spec.Runtime.ChangeID()):
		m.note(ctx, m.begin(ctx, c))
	}
	return nil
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
	// The guard works on without the agent, so its verdict also overrules a deadline that has passed meanwhile.
	switch working := m.Tracker.Report().In(v1alpha1.MaintenanceWorking) || m.Tracker.Expired(); {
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

// forgetRemoved forgets what a runtime that is as wanted no longer has.
func (m *Manager) forgetRemoved(c *change, s *inventory.Survey) error {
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
