package agent

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path"
	"runtime/debug"
	"strings"
	"time"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/node/host"
	"github.com/gpuwright/gpuwright/internal/node/inject"
	"github.com/gpuwright/gpuwright/internal/node/inventory"
	"github.com/gpuwright/gpuwright/internal/node/probe"
)

const (
	modprobeTimeout = 30 * time.Second
	// hookRetry is long, since each try writes the hook's megabytes.
	hookRetry = 10 * time.Minute
)

// lazyDevices are made by nvidia-modprobe on first use, which a container cannot trigger.
var lazyDevices = []struct {
	path, driver string
	minor        uint32
}{
	{"/dev/nvidia-uvm", "nvidia-uvm", 0},
	{"/dev/nvidia-uvm-tools", "nvidia-uvm", 1},
	{"/dev/nvidia-modeset", "nvidia-modeset", 254},
}

// prepareDriver does for containers what the first CUDA program on the host would do.
func (a *Agent) prepareDriver(ctx context.Context, s *inventory.Survey) error {
	if _, registered := a.Root.CharMajor("nvidia-uvm"); !registered && a.Root.ModuleLoaded("nvidia") {
		if s.InContainer {
			return probe.Fail(v1alpha1.ReasonDriverIncomplete, "The outer host has not loaded nvidia-uvm, which CUDA needs")
		}
		ctx, cancel := context.WithTimeout(ctx, modprobeTimeout)
		defer cancel()
		if err := a.journal.LoadModule(ctx, "nvidia-uvm"); err != nil {
			return probe.Fail(v1alpha1.ReasonDriverIncomplete, "CUDA needs the nvidia-uvm module, which did not load: %v", err)
		}
	}
	for _, device := range lazyDevices {
		if major, registered := a.majorOf(device.driver); registered {
			if err := a.journal.MakeDevice(device.path, host.DeviceNumber{Major: major, Minor: device.minor}); err != nil {
				return err
			}
		}
	}
	if a.journal.LoadedByUs("nvidia") || s.DriverPlace.Root != "" {
		return errors.Join(a.makeGPUDevices(s.Cards), a.journal.MakeMIGDevices())
	}
	return a.journal.MakeMIGDevices()
}

// majorOf allows for drivers before branch 550, which register all but nvidia-uvm under one name.
func (a *Agent) majorOf(module string) (major uint32, registered bool) {
	if major, registered = a.Root.CharMajor(module); registered || module == "nvidia-uvm" || !a.Root.ModuleLoaded(module) {
		return major, registered
	}
	return a.Root.CharMajor("nvidia-frontend")
}

// makeGPUDevices does what a host driver's udev rule does. The driver pod makes these only in its own /dev.
func (a *Agent) makeGPUDevices(cards []inventory.Card) error {
	const controlMinor = 255
	major, registered := a.majorOf("nvidia")
	if !registered {
		return nil
	}
	failures := a.journal.MakeDevice("/dev/nvidiactl", host.DeviceNumber{Major: major, Minor: controlMinor})
	for i := range cards {
		if cards[i].Probed != nil {
			continue // a hidden card, which is left alone
		}
		if minor, err := a.Root.DeviceMinorWithin(cards[i].PCIAddress); err == nil {
			failures = errors.Join(failures, a.journal.MakeDevice(fmt.Sprint("/dev/nvidia", minor), host.DeviceNumber{Major: major, Minor: uint32(minor)}))
		}
	}
	return failures
}

// prepareInjection puts on the host what the chosen method needs, and withdraws a spec that is no longer true.
func (a *Agent) prepareInjection(description *inject.Description, injection inventory.Injection) error {
	described := description != nil && len(description.GPUs) > 0
	err := a.journal.RemoveFiles(func(file string) bool {
		return path.Base(file) == inject.SpecName && (!described || file != injection.SpecPath)
	})
	if err != nil || !described {
		return err
	}
	if err := a.prepareDevices(description); err != nil || injection.Method != v1alpha1.InjectionCDI {
		return err
	}

	if err := a.installHook(injection.HookPath); err != nil {
		return err
	}
	spec, err := description.Spec(injection.HookPath)
	if err != nil {
		return err
	}
	content, err := json.MarshalIndent(spec, "", "  ")
	if err != nil {
		return err
	}
	return a.journal.WriteFile(host.File{Path: injection.SpecPath, Content: content, Mode: 0o644})
}

// hookObstacle says why the node cannot have the hook. One that is there stays in use, as the pods that have their GPUs through it could not restart otherwise.
func (a *Agent) hookObstacle(s *inventory.Survey) error {
	hook := a.state.Injection.HookPath
	if hook == "" || s.Driver == nil || a.Root.Exists(hook) {
		return nil
	}
	if a.hookErr == nil || time.Since(a.hookTried) > hookRetry {
		a.hookErr, a.hookTried = a.installHook(hook), time.Now()
	}
	return a.hookErr
}

// installHook compares the program's megabytes only when its file has changed.
func (a *Agent) installHook(hookPath string) error {
	if found, err := a.Root.Stat(hookPath); err == nil && a.hook != nil && os.SameFile(found, a.hook) &&
		found.ModTime().Equal(a.hook.ModTime()) && found.Mode() == a.hook.Mode() {
		return nil
	}
	defer debug.FreeOSMemory()
	hook, err := os.ReadFile(a.HookSource)
	if err != nil {
		return err
	}
	if err := a.journal.WriteFile(host.File{Path: hookPath, Content: hook, Mode: 0o755, SELinuxLabel: host.ProgramLabel}); err != nil {
		return err
	}
	a.hook, _ = a.Root.Stat(hookPath)
	return nil
}

// prepareDevices makes the /dev/char links that udev makes for other devices. systemd knows a container's
// devices by those names, and a daemon-reload takes away every device that has none. It also makes the twins that plain mounts need.
func (a *Agent) prepareDevices(description *inject.Description) error {
	for _, node := range description.DeviceNodes(description.UUIDs()) {
		link := fmt.Sprintf("/dev/char/%d:%d", node.Major, node.Minor)
		if err := a.journal.Symlink(".."+strings.TrimPrefix(node.Path, "/dev"), link); err != nil {
			return err
		}
		if twin := description.OpenTwin(node); twin != "" {
			if err := a.journal.MakeOpenTwin(twin, host.DeviceNumber{Major: uint32(node.Major), Minor: uint32(node.Minor)}); err != nil {
				return err
			}
		}
	}
	return nil
}
