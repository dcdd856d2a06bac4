package settings

import (
	"context"
	"log/slog"
	"maps"
	"slices"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/agent/holding"
	"github.com/gpuwright/gpuwright/internal/node/host"
	"github.com/gpuwright/gpuwright/internal/node/inventory"
	"github.com/gpuwright/gpuwright/internal/node/probe"
)

// Undo gives the cards the layouts and limits that they had. A card that has a user keeps its layout.
func (m *Manager) Undo(ctx context.Context, s *inventory.Survey, held holding.Holdings) {
	for i := range s.Cards {
		found := &s.Cards[i]
		r := m.Records[found.UUID]
		if r == nil || found.Probed == nil {
			continue
		}
		if r.PowerBefore != 0 && m.Changer.LimitPower(ctx, found.PCIAddress, r.PowerBefore) == nil {
			r.PowerBefore = 0
		}
		if before := r.LayoutBefore; before != nil && (!before.Equal(layoutOf(found.Probed)) || found.Probed.MIGPending) {
			if users(found, held) != nil {
				continue
			}
			instances, err := found.Probed.MIGProfiles.Place(*before)
			if err == nil {
				err = m.Changer.Split(ctx, found.PCIAddress, probe.Split{Enabled: before.Enabled, Instances: instances})
			}
			if err != nil {
				slog.Warn("a card keeps its MIG layout", "gpu", found.PCIAddress, "err", err)
				continue
			}
		}
		r.Layout, r.LayoutBefore, r.Changing = nil, nil, false
	}
}

// KeepRecords saves the records for a later uninstall if a card still has a layout of ours, and returns the state files that have to stay.
func (m *Manager) KeepRecords() (files []string, err error) {
	if !slices.ContainsFunc(m.HostChanges(), func(change v1alpha1.HostChange) bool { return !change.UntilReboot }) {
		return nil, nil
	}
	m.Accepted = nil
	return []string{stateFile}, m.Save()
}

// HostChanges lists the settings that are ours.
func (m *Manager) HostChanges() (changes []v1alpha1.HostChange) {
	for _, uuid := range slices.Sorted(maps.Keys(m.Records)) {
		r := m.Records[uuid]
		if r.LayoutBefore != nil && (r.Changing || r.Layout != nil && !r.Layout.Equal(*r.LayoutBefore)) {
			changes = append(changes, v1alpha1.HostChange{Kind: string(host.ChangeSetting), Target: "the MIG layout of " + uuid})
		}
		if r.PowerBefore != 0 {
			changes = append(changes, v1alpha1.HostChange{Kind: string(host.ChangeSetting), Target: "the power limit of " + uuid, UntilReboot: true})
		}
	}
	return changes
}
