package driver

import (
	"context"
	"errors"
	"path"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/agent/engine"
	"github.com/gpuwright/gpuwright/internal/model/driverimage"
	"github.com/gpuwright/gpuwright/internal/node/manageddriver"
)

// borrow uses the driver of NVIDIA's pod as it is, and clears away what such a pod has left. It is false if there is neither.
func (t *step) borrow(ctx context.Context) bool {
	switch {
	case manageddriver.ContainerIsUp(t.root):
	case t.spec.Handover.DriverPod:
		// With a driver on the host, their pod is about to take itself off the node.
		if t.survey.Driver == nil || t.survey.DriverPlace.Root != "" {
			t.block(v1alpha1.ReasonWaitingForNVIDIADriver, "Waiting for NVIDIA's driver pod to load the driver")
			t.Soon = busyPoll
		}
	case t.hasLeftovers():
		if err := t.reclaim(ctx); err != nil {
			t.block(v1alpha1.ReasonDriverBusy, "NVIDIA's driver pod has gone, and its driver cannot be unloaded: %v", err)
			t.Soon = busyPoll
		} else {
			t.Again = true
		}
	default:
		return false
	}
	return true
}

var podFirmware = path.Join(driverimage.Root, driverimage.FirmwareDir)

// hasLeftovers is true after a pod that has unloaded its modules, which leaves the firmware path, and after one that was killed.
func (t *step) hasLeftovers() bool {
	left := t.root.Value(driverimage.FirmwarePath) == podFirmware
	if t.root.ModuleLoaded("nvidia") {
		left = t.blockedBy(v1alpha1.ReasonDriverIncomplete) && t.root.Exists(driverimage.LockFile)
	}
	if !left || t.spec.Driver.Mode == v1alpha1.DriverModeHost || t.root.Locked(driverimage.LockFile) {
		return false
	}
	_, hostHasModule := t.root.FindModule(t.root.Kernel(), "nvidia")
	return !hostHasModule
}

// reclaim enters the leftovers in the journal, and has that undo them.
func (t *step) reclaim(ctx context.Context) error {
	err := t.root.Unmount(driverimage.Root)
	for _, module := range driverimage.Modules {
		if t.root.ModuleLoaded(module) {
			err = errors.Join(err, t.journal.ExpectModule(module))
		}
	}
	if t.root.Value(driverimage.FirmwarePath) == podFirmware {
		err = errors.Join(err, t.journal.Set(driverimage.FirmwarePath, podFirmware))
	}
	if err != nil {
		return err
	}
	return t.unload(ctx)
}

// Release unloads our driver, as to make way for NVIDIA's pod. While that takes, the survey is blocked. The cache stays.
// After an error it asks for no further step, which would only fail again.
func (m *Manager) Release(ctx context.Context, pass *engine.Pass) error {
	ctx, cancel := context.WithTimeout(ctx, moduleTimeout)
	defer cancel()
	t := &step{Manager: m, survey: pass.Survey, spec: &v1alpha1.GPUNodeSpec{}, now: m.Now()}
	if m.state.Load.Stage != manageddriver.StageStopping {
		if err := t.enter(manageddriver.StageStopping); err != nil {
			return err
		}
	}
	t.Again = false
	err := t.stop(ctx, nil)
	pass.Again, pass.Soon = t.Again && err == nil, t.Soon
	return err
}
