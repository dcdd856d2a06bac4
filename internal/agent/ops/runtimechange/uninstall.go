package runtimechange

import (
	"context"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/model/findings"
	"github.com/gpuwright/gpuwright/internal/node/inventory"
	"github.com/gpuwright/gpuwright/internal/node/runtimeguard"
)

// Remove undoes all for an uninstall, which has no controller to ask. It returns what it waits for or has given up on, or nil once done.
func (m *Manager) Remove(ctx context.Context, s *inventory.Survey, podUID string) *v1alpha1.Finding {
	if m.settings, m.warning = nil, nil; m.left != nil || !m.hasTraces() {
		return m.left
	}
	waiting := findings.New(v1alpha1.ReasonChangingRuntime, "The runtime is being restarted with its own settings")
	giveUp := func(cause any) *v1alpha1.Finding {
		m.left = findings.New(v1alpha1.ReasonHostSetupFailed, "The agent cannot undo its change to the runtime: %v", cause)
		return m.left
	}
	if err := m.restrictHandler(&v1alpha1.RuntimePolicy{}); err != nil {
		return giveUp(err)
	}
	switch ended, busy, err := m.awaitGuard(ctx); {
	case err != nil:
		return giveUp(err)
	case busy:
		return waiting
	case ended != nil && ended.Phase == runtimeguard.Failed && !ended.Expect.CDI && ended.Expect.Handler == "":
		return giveUp(ended.Failure)
	}
	if s.AskRuntime(ctx, podUID); s.RuntimeError != nil {
		return waiting
	}
	c := m.examine(ctx, s, &v1alpha1.RuntimePolicy{})
	if c.problem != nil {
		return giveUp(c.problem.Evidence)
	}
	if c.transaction == nil {
		if err := m.forgetRemoved(c, s); err != nil {
			return giveUp(err)
		}
		return nil
	}
	if err := m.begin(ctx, c); err != nil {
		return giveUp(err)
	}
	return waiting
}
