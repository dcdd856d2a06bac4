package driver

import (
	"context"

	"github.com/gpuwright/gpuwright/internal/agent/engine"
	"github.com/gpuwright/gpuwright/internal/node/manageddriver"
)

// Remove stops a driver of ours for an uninstall or on a node that has no more use for it, unless it is in use. While that takes, the survey is blocked.
func (m *Manager) Remove(ctx context.Context, pass *engine.Pass, gpusAssigned bool) error {
	if load := m.state.Load; load != nil {
		if load.Stage != manageddriver.StageStopping && load.Proven && (gpusAssigned || m.users() != nil) {
			return nil
		}
		if err := m.Release(ctx, pass); err != nil || m.Loaded() {
			return err
		}
	}
	pass.Survey.Blocker, pass.Again = nil, false
	m.state, m.copiesMayDiffer = state{BootID: m.state.BootID}, false
	return nil
}

// Loaded reports whether the node has a driver of ours, whose files and record have to stay.
func (m *Manager) Loaded() bool { return m.state.Load != nil }
