//go:build kernel

// These tests run as root on a real kernel, in the virtual machine of `lab vm`, which has stand-ins for NVIDIA's modules.
package driver

import (
	"os"
	"path"
	"strings"
	"testing"
	"time"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/agent/engine"
	"github.com/gpuwright/gpuwright/internal/model/driverimage"
	"github.com/gpuwright/gpuwright/internal/node/drivercache"
	"github.com/gpuwright/gpuwright/internal/node/host"
	"github.com/gpuwright/gpuwright/internal/node/manageddriver"
)

const vm = host.Root("/")

var builtChoice = v1alpha1.DriverChoice{
	Version: "580.178.04", ModuleParameters: v1alpha1.ModuleParameters{NVIDIA: []v1alpha1.ModuleParameter{"NVreg_EnableGpuFirmware=1"}},
}

// cachedFrom returns a node whose cache holds the driver in a directory of the machine.
func cachedFrom(t *testing.T, root string) (*fixture, drivercache.Entry) {
	if !vm.Exists(root) {
		t.Fatal("this is not the lab's virtual machine: run `make test-kernel`")
	}
	f := newFixture(t, vm)
	f.spec.Driver.Target = &v1alpha1.DriverBuild{DriverChoice: builtChoice, Pod: "pod", Kernel: vm.Kernel()}
	f.must(f.cache.Save(t.Context(), drivercache.Source{Choice: &builtChoice, Version: builtChoice.Version, Root: root}))
	t.Cleanup(func() { f.must(f.journal.Undo(t.Context(), false)) })
	return f, f.cache.EntryFor(&builtChoice)
}

func wantUntouchedKernel(t *testing.T) {
	t.Helper()
	if modules, firmware := vm.Value("/proc/modules"), vm.Value(driverimage.FirmwarePath); modules != "" || firmware != "" || vm.Exists("/dev/nvidia0") {
		t.Errorf("the kernel is left with the modules %q, the firmware path %q or a device node", modules, firmware)
	}
}

func (f *fixture) remove() *v1alpha1.Finding {
	s := f.survey()
	s.Blocker = nil
	f.must(f.Remove(f.t.Context(), &engine.Pass{Survey: s}, false))
	return s.Blocker
}

func TestKernelLoadsRefusesWhileBusyAndUnloads(t *testing.T) {
	f, entry := cachedFrom(t, "/driver")
	if report := f.pass(); report.Blocker != nil || report.Driver.Source != v1alpha1.DriverFromCache || report.ManagedDriver.Version != builtChoice.Version {
		t.Fatalf("got %+v and %+v", report.Blocker, report.Warnings)
	}
	for file, want := range map[string]string{
		"/sys/module/nvidia/parameters/NVreg_EnableGpuFirmware": "1",
		"/sys/module/nvidia_uvm/initstate":                      "live",
		"/sys/module/nvidia_modeset/initstate":                  "live",
		driverimage.FirmwarePath:                                path.Join(entry.Root(), "lib/firmware"),
	} {
		if got := vm.Value(file); got != want {
			t.Errorf("%s has %q, want %q", file, got, want)
		}
	}

	major, _ := vm.CharMajor("nvidia")
	f.must(f.journal.MakeDevice("/dev/nvidia0", host.DeviceNumber{Major: major}))
	device, err := os.Open("/dev/nvidia0")
	f.must(err)
	if f.remove(); !f.Loaded() || f.state.Load.Stage != manageddriver.StageLoaded {
		t.Errorf("an uninstall has begun to stop a driver that is in use: %+v", f.state.Load)
	}
	// As if the device had been opened after the stop was decided.
	f.must(f.update(func(s *state) { s.Load.Stage, s.Load.Since = manageddriver.StageStopping, f.now }))
	f.now = f.now.Add(2 * time.Minute)
	if blocker := f.remove(); blocker == nil || blocker.Reason != v1alpha1.ReasonDriverBusy || !strings.Contains(blocker.Evidence, vm.Value("/proc/self/comm")) {
		t.Errorf("got %+v, want this process named", blocker)
	}
	if !vm.ModuleLoaded("nvidia-modeset") || !vm.ModuleLoaded("nvidia-uvm") {
		t.Error("a part of the busy driver was unloaded")
	}

	f.must(device.Close())
	if blocker := f.remove(); blocker != nil || f.Loaded() {
		t.Errorf("the idle driver is still there: %+v", blocker)
	}
	wantUntouchedKernel(t)
}

func directModule(name string) string {
	module, _ := host.Root("/driver").FindModule(vm.Kernel(), name)
	return path.Join("/driver", module.Path)
}

func TestKernelLoadsGPUDirectAfterTheDriverAndUnloadsItFirst(t *testing.T) {
	choice := builtChoice
	choice.GPUDirect = v1alpha1.GPUDirect{PeerMemory: true, Storage: true, GDRCopy: true}
	f, tree := newFixture(t, vm), t.TempDir()
	t.Cleanup(func() { f.must(f.journal.Undo(t.Context(), false)) })
	f.must(os.CopyFS(tree, os.DirFS("/driver")))
	root, err := os.OpenRoot(tree)
	f.must(err)
	for _, name := range driverimage.DirectModules {
		f.must(root.Rename(strings.TrimPrefix(directModule(name), "/driver/"), drivercache.DirectModuleFile(vm.Kernel(), name)))
	}
	f.must(drivercache.Build{Version: choice.Version, Kernel: vm.Kernel()}.Write(root))
	f.must(f.cache.SaveBuild(t.Context(), tree, &choice, vm.Kernel()))
	f.spec.Driver.Target = &v1alpha1.DriverBuild{DriverChoice: choice, Kernel: vm.Kernel()}

	// The Network Operator has begun, and is not ready.
	f.must(os.MkdirAll(host.OFEDOfOperator, 0o755))
	if report := f.pass(); report.Blocker != nil || len(report.Warnings) != 1 || vm.ModuleLoaded("nvidia-peermem") || !vm.ModuleLoaded("nvidia-fs") || !vm.ModuleLoaded("gdrdrv") {
		t.Fatalf("got %+v and %+v with %s", report.Blocker, report.Warnings, vm.Value("/proc/modules"))
	}
	f.must(os.WriteFile(host.OFEDOfOperator+"/.driver-ready", nil, 0o644))
	if report := f.pass(); len(report.Warnings) > 0 || !vm.ModuleLoaded("nvidia-peermem") {
		t.Fatalf("got %+v with %s", report.Warnings, vm.Value("/proc/modules"))
	}

	major, _ := vm.CharMajor("gdrdrv")
	f.must(f.journal.MakeDevice("/dev/gdrdrv", host.DeviceNumber{Major: major}))
	device, err := os.Open("/dev/gdrdrv")
	if f.must(err); f.unload(t) == nil || strings.Count(vm.Value("/proc/modules"), "Live") != 7 {
		t.Errorf("a user of gdrdrv has not kept all of the driver: %s", vm.Value("/proc/modules"))
	}
	f.must(device.Close())
	if blocker := f.remove(); blocker != nil || f.Loaded() {
		t.Errorf("the idle driver is still there: %+v", blocker)
	}
	wantUntouchedKernel(t)
}

func (f *fixture) unload(t *testing.T) error { return (&step{Manager: f.Manager}).unload(t.Context()) }

func TestKernelUnloadsPeerMemoryThatAnAdminHasLoaded(t *testing.T) {
	f, _ := cachedFrom(t, "/driver")
	f.pass()
	f.must(vm.Run(t.Context(), "insmod", directModule("nvidia-peermem")))
	if blocker := f.remove(); blocker != nil || f.Loaded() {
		t.Errorf("the driver is still there: %+v", blocker)
	}
	wantUntouchedKernel(t)
}

func (f *fixture) wantFallbackToThePod(why string) {
	f.t.Helper()
	report := f.pass()
	if !report.BlockedBy(v1alpha1.ReasonWaitingForDriverPod) || len(report.Warnings) != 1 || !strings.Contains(report.Warnings[0].Evidence, why) {
		f.t.Errorf("got %+v and %+v, want to wait for the pod because of %q", report.Blocker, report.Warnings, why)
	}
	wantUntouchedKernel(f.t)
}

func TestKernelRefusesModulesOfAnotherKernel(t *testing.T) {
	f, _ := cachedFrom(t, "/driver-wrong-kernel")
	f.wantFallbackToThePod("Invalid module format")
}

func TestKernelNeverSeesADamagedFile(t *testing.T) {
	f, entry := cachedFrom(t, "/driver")
	module, _ := host.Root("/driver").FindModule(vm.Kernel(), "nvidia-uvm")
	f.must(os.Truncate(path.Join(entry.Root(), module.Path), 1000))
	f.wantFallbackToThePod("nvidia-uvm.ko is damaged")
}

func TestKernelIsPutBackWhenTheDriverLoadsAndDoesNotWork(t *testing.T) {
	f, _ := cachedFrom(t, "/driver")
	f.cudaFails = true
	f.wantFallbackToThePod("loads and does not work")
}

// This one runs in the machine of `make test-packages`, which has NVIDIA's real modules and no GPU.
func TestSecureBootLoadsOnlyWhatAnEnrolledKeyHasSigned(t *testing.T) {
	if why := vm.RefusesUnsignedModules(); why == "" {
		t.Fatal("this is not the machine with Secure Boot: run `make test-packages`")
	}
	for _, test := range []struct {
		build  string
		reason v1alpha1.Reason
		words  string
	}{
		{"unsigned", v1alpha1.ReasonUnsignedModulesRefused, "Key was rejected by service"},
		{"foreign", v1alpha1.ReasonCertificateNotEnrolled, "mokutil --import /var/lib/gpuwright/drivers/"},
		{"enrolled", v1alpha1.ReasonDriverBuildFailed, "No such device"},
	} {
		f := newFixture(t, vm)
		target := &v1alpha1.DriverBuild{Pod: test.build, Source: v1alpha1.DriverFromRegistry, Kernel: vm.Kernel()}
		f.spec.Driver = v1alpha1.NodeDriver{Target: target, Change: test.build}
		f.must(f.cache.SaveBuild(t.Context(), "/builds/"+test.build, &target.DriverChoice, vm.Kernel()))
		f.must(f.update(func(s *state) {
			s.Filled = with(s.Filled, drivercache.BuiltEntry(&target.DriverChoice, vm.Kernel()), filling{target.Pod, target.Source})
		}))
		report := f.pass()
		if t.Log(report.Blocker); !report.BlockedBy(test.reason) || !strings.Contains(report.Blocker.Evidence, test.words) {
			t.Errorf("%s: want %s and %q", test.build, test.reason, test.words)
		}
		log, err := vm.Ask(t.Context(), "dmesg")
		if f.must(err); !strings.Contains(log, "Secure boot enabled") || strings.Contains(log, "No NVIDIA GPU found") != (test.build == "enrolled") {
			t.Errorf("%s: the kernel's log ends with %s", test.build, log[max(len(log)-2000, 0):])
		}
		wantUntouchedKernel(t)
	}
}
