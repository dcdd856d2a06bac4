package settings

import (
	"context"
	"log/slog"
	"maps"
	"slices"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/model/device"
	"github.com/gpuwright/gpuwright/internal/model/facts"
	"github.com/gpuwright/gpuwright/internal/model/mig"
	"github.com/gpuwright/gpuwright/internal/node/host"
	"github.com/gpuwright/gpuwright/internal/node/inventory"
	"github.com/gpuwright/gpuwright/internal/node/probe"
)

// Undo gives the cards the layouts and limits that they had. A card that has a user keeps its layout.
func (m *Manager) Undo(ctx context.Context, s *inventory.Survey, held facts.Holdings) {
	for _, found := range s.Devices() {
		d := &device.Device{Device: found, Holdings: held.Of(&found.GPU)}
		r, seen := m.Records.Devices[d.UUID]
		if !seen || !d.Answered {
			continue
		}
		if r.PowerBefore != 0 && m.Changer.LimitPower(ctx, d.PCIAddress, r.PowerBefore) == nil {
			r.PowerBefore = 0
		}
		if m.restoreLayout(ctx, d, r.LayoutBefore) {
			r.Layout, r.LayoutBefore, r.Changing = nil, nil, false
		}
		m.Records.Devices[d.UUID] = r
	}
}

func (m *Manager) restoreLayout(ctx context.Context, d *device.Device, before *mig.Layout) (restored bool) {
	if before == nil || before.Equal(d.Hardware.Layout) && !d.Hardware.MIGPending {
		return true
	}
	if d.Users() != nil {
		return false
	}
	instances, err := mig.Profiles(d.Hardware.MIGProfiles).Place(*before)
	if err == nil {
		err = m.Changer.Split(ctx, d.PCIAddress, probe.Split{Enabled: before.Enabled, Instances: instances})
	}
	if err != nil {
		slog.Warn("a card keeps its MIG layout", "gpu", d.PCIAddress, "err", err)
	}
	return err == nil
}

// KeepRecords saves the records for a later uninstall if a card still has a layout of ours, and returns the state files that have to stay.
func (m *Manager) KeepRecords() (files []string, err error) {
	if !slices.ContainsFunc(m.HostChanges(), func(change v1alpha1.HostChange) bool { return !change.UntilReboot }) {
		return nil, nil
	}
	m.Records.Accepted = nil
	return []string{stateFile}, m.Save()
}

// HostChanges lists the settings that are ours.
func (m *Manager) HostChanges() (changes []v1alpha1.HostChange) {
	for _, uuid := range slices.Sorted(maps.Keys(m.Records.Devices)) {
		r := m.Records.Devices[uuid]
		if r.LayoutBefore != nil && (r.Changing || r.Layout != nil && !r.Layout.Equal(*r.LayoutBefore)) {
			changes = append(changes, v1alpha1.HostChange{Kind: string(host.ChangeSetting), Target: "the MIG layout of " + uuid})
		}
		if r.PowerBefore != 0 {
			changes = append(changes, v1alpha1.HostChange{Kind: string(host.ChangeSetting), Target: "the power limit of " + uuid, UntilReboot: true})
		}
	}
	return changes
}
