package driver

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/model/driverimage"
	"github.com/gpuwright/gpuwright/internal/model/findings"
	"github.com/gpuwright/gpuwright/internal/node/drivercache"
	"github.com/gpuwright/gpuwright/internal/node/inventory"
)

// savePause keeps a disk that fails from being sent the whole driver at every pass.
const savePause = 15 * time.Minute

// cached reports whether a choice has an entry that is worth trying.
func (t *step) cached(choice *v1alpha1.DriverChoice) bool {
	entry := t.cache.EntryFor(choice)
	return !t.spec.Driver.NoCache && t.cache.Has(entry) && (t.state.UnusableEntry == nil || t.state.UnusableEntry.Entry != entry)
}

// applyCachePolicy empties a cache that is turned off, but for an entry in use.
func (t *step) applyCachePolicy() {
	if !t.spec.Driver.NoCache {
		return
	}
	var inUse drivercache.Entry
	if load := t.state.Load; load != nil {
		inUse = load.Entry
	}
	t.notSaved = t.cache.Prune(inUse, 0)
}

// save keeps a pod's driver for later boots.
func (t *step) save(ctx context.Context) {
	load, driver := t.state.Load, t.survey.Driver
	if load.Pod == "" || driver == nil || t.spec.Driver.NoCache || t.needsDaemons() || t.now.Before(t.saveAfter) || t.cached(&load.Choice) {
		return
	}
	source := drivercache.Source{Choice: &load.Choice, Version: driver.Version, Root: driverimage.Root}
	for _, mount := range driver.Edits.Mounts {
		source.Files = append(source.Files, mount.HostPath)
	}
	if t.notSaved = t.cache.Save(ctx, source); t.notSaved == nil {
		t.notSaved = t.update(func(s *state) {
			if s.UnusableEntry != nil {
				s.UnusableEntry = &unusableEntry{Why: s.UnusableEntry.Why}
			}
		})
	}
	if t.notSaved != nil && !errors.Is(t.notSaved, drivercache.ErrNoRoom) {
		slog.Warn("the driver was not cached", "err", t.notSaved)
		t.saveAfter = t.now.Add(savePause)
	}
}

// needsDaemons reports whether the GPUs depend on a fabric manager or a license daemon, which only the pod runs.
func (t *step) needsDaemons() bool {
	switches, _ := t.root.ReadDir("/proc/driver/nvidia-nvswitch/devices")
	return len(switches) > 0 || t.root.Exists(driverimage.FabricManagerPID) ||
		slices.ContainsFunc(t.survey.Cards, func(card inventory.Card) bool { return card.VGPU })
}

func (m *Manager) cacheProblem() *v1alpha1.Finding {
	switch {
	case m.notSaved != nil:
		return findings.New(v1alpha1.ReasonDriverCacheUnusable, "The driver is not kept on the node's disk, so the next boot has to build it: %v", m.notSaved)
	case m.state.UnusableEntry != nil:
		return findings.New(v1alpha1.ReasonDriverCacheUnusable, "The driver on the node's disk was passed over in this boot: %s", m.state.UnusableEntry.Why)
	}
	return nil
}
