package inject

import (
	"encoding/json"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	deviceplugin "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
	cdi "tags.cncf.io/container-device-interface/specs-go"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/node/host"
	"github.com/gpuwright/gpuwright/internal/node/inject/hookchain"
	"github.com/gpuwright/gpuwright/internal/node/probe"
)

// describe has two GPUs, on the driver that the probe described on a real H200.
func describe(t *testing.T, method v1alpha1.InjectionMethod, edit ...string) *Description {
	t.Helper()
	content, err := os.ReadFile("testdata/h200-driver-580.json")
	driver := &probe.Driver{}
	if err != nil || json.Unmarshal([]byte(strings.NewReplacer(edit...).Replace(string(content))), driver) != nil {
		t.Fatal("unreadable test data", err)
	}
	return &Description{Method: method, Driver: driver, GPUs: map[string]cdi.ContainerEdits{"GPU-a": nodes("/dev/nvidia0"), "GPU-b": nodes("/dev/nvidia1")}}
}

func nodes(path string) cdi.ContainerEdits {
	return cdi.ContainerEdits{DeviceNodes: []*cdi.DeviceNode{{Path: path}}}
}

func TestPlainAnswer(t *testing.T) {
	description := describe(t, v1alpha1.InjectionMounts)
	description.Driver.Edits.Mounts = append(description.Driver.Edits.Mounts,
		&cdi.Mount{HostPath: "/run/nvidia-persistenced/socket", ContainerPath: "/run/nvidia-persistenced/socket", Options: []string{"rbind"}},
		&cdi.Mount{HostPath: "/lib/firmware/nvidia/gsp.bin", ContainerPath: "/lib/firmware/nvidia/gsp.bin", Options: []string{"ro"}},
		&cdi.Mount{HostPath: "/opt/bin/nvidia-smi", ContainerPath: "/opt/bin/nvidia-smi", Options: []string{"ro"}})
	answer, err := description.Answer([]string{"GPU-b"})
	if err != nil {
		t.Fatal(err)
	}
	var devices []string
	for _, device := range answer.GetDevices() {
		devices = append(devices, device.GetHostPath())
	}
	if diff := cmp.Diff([]string{"/dev/nvidia-uvm-tools", "/dev/nvidia-uvm", "/dev/nvidiactl", "/dev/nvidia1"}, devices); diff != "" {
		t.Error(diff)
	}

	sources := map[string]string{}
	for _, mount := range answer.GetMounts() {
		if sources[mount.GetContainerPath()] = mount.GetHostPath(); !mount.GetReadOnly() {
			t.Errorf("%s is writable", mount.GetHostPath())
		}
	}
	want := map[string]string{"/usr/bin/nvidia-smi": "/usr/bin/nvidia-smi", "/run/nvidia-persistenced/socket": "", "/lib/firmware/nvidia/gsp.bin": ""}
	for _, dir := range libraryDirs {
		for name, library := range map[string]string{
			"libcuda.so.1": "libcuda", "libcuda.so": "libcuda", "libGLX_indirect.so.0": "libGLX_nvidia",
			"libnvidia-nvvm.so.4": "libnvidia-nvvm", "libnvidia-glcore.so.580.178.04": "libnvidia-glcore",
			"gbm/nvidia-drm_gbm.so": "libnvidia-allocator",
		} {
			want[dir+"/"+name] = "/usr/local/nvidia/lib64/" + library + ".so.580.178.04"
		}
	}
	for target, source := range want {
		if sources[target] != source {
			t.Errorf("%s comes from %q, want %q", target, sources[target], source)
		}
	}
	if diff := cmp.Diff(map[string]string{"NVIDIA_VISIBLE_DEVICES": "void", "GPUWRIGHT_GPU_UUIDS": "GPU-b", "TRITON_LIBCUDA_PATH": "/usr/lib64"}, answer.GetEnvs()); diff != "" {
		t.Error(diff)
	}
}

func TestCDINamesGPUsByUUIDAndTheHookByItsPlace(t *testing.T) {
	description := describe(t, v1alpha1.InjectionCDI)
	answer, err := description.Answer([]string{"GPU-b"})
	if err != nil || len(answer.GetMounts()) > 0 || answer.GetCdiDevices()[0].GetName() != "gpuwright.io/gpu=GPU-b" {
		t.Errorf("the answer is %v, %v", answer, err)
	}
	const hook = "/opt/gpuwright/bin/gpuwright-hook"
	spec, err := description.Spec(hook)
	if err != nil || cdi.ValidateVersion(spec) != nil || spec.Version > "0.7.0" || len(spec.ContainerEdits.Hooks) == 0 {
		t.Fatalf("the spec is %+v, %v", spec, err)
	}
	for i, got := range spec.ContainerEdits.Hooks {
		if got.Path != hook || description.Driver.Edits.Hooks[i].Path == hook {
			t.Errorf("hook %d is %s in the spec and %s in the description", i, got.Path, description.Driver.Edits.Hooks[i].Path)
		}
	}
	if _, err := description.Answer([]string{"GPU-c"}); err == nil {
		t.Error("an unknown GPU was answered")
	}
}

// commands returns what the spec's one hook runs, each as a line.
func commands(t *testing.T, description *Description) (lines []string) {
	t.Helper()
	spec, err := description.Spec("/gpuwright-hook")
	if err != nil || len(spec.ContainerEdits.Hooks) != 1 {
		t.Fatalf("the spec is %+v, %v", spec, err)
	}
	for _, args := range hookchain.Split(spec.ContainerEdits.Hooks[0].Args) {
		lines = append(lines, strings.Join(args[1:], " "))
	}
	return lines
}

func TestOneHookRunsAllCommands(t *testing.T) {
	description := describe(t, v1alpha1.InjectionCDI)
	var want []string
	for _, hook := range description.Driver.Edits.Hooks {
		if hook.Args[1] == cacheCommand {
			want = append(want, strings.Join(description.linkArgs(), " "), strings.Join(description.hostDriverArgs(), " "))
		}
		want = append(want, strings.Join(hook.Args[1:], " "))
	}
	for range 2 { // the description stays as it was
		if diff := cmp.Diff(want, commands(t, description)); diff != "" {
			t.Error(diff)
		}
	}
}

func TestAConsumerCardGetsNoForwardCompatibilityPackage(t *testing.T) {
	description := describe(t, v1alpha1.InjectionCDI)
	for _, description.NoForwardCompatibility = range []bool{false, true} {
		all := strings.Join(commands(t, description), "\n")
		if want := !description.NoForwardCompatibility; strings.Contains(all, compatCommand) != want || strings.Contains(all, "--forward-compatibility") != want {
			t.Errorf("with forward compatibility %t, the hook runs:\n%s", want, all)
		}
	}
}

func TestAnyUserCanOpenAContainersDeviceNodes(t *testing.T) {
	description := describe(t, v1alpha1.InjectionMounts)
	closed := &cdi.DeviceNode{Path: "/dev/nvidia0", FileMode: new(os.FileMode(0o660))}
	description.GPUs["GPU-a"] = cdi.ContainerEdits{DeviceNodes: []*cdi.DeviceNode{closed}}
	source := func() string {
		answer, _ := description.Answer([]string{"GPU-a"})
		return answer.GetDevices()[len(answer.GetDevices())-1].GetHostPath()
	}
	if got := source(); got != host.OpenNodesDir+"/nvidia0" {
		t.Errorf("the node comes from %s", got)
	}
	if description.HostNodesOnly = true; source() != closed.Path {
		t.Errorf("under CRI-O the node comes from %s", source())
	}
	spec, _ := description.Spec("/gpuwright-hook")
	if got := *spec.Devices[0].ContainerEdits.DeviceNodes[0].FileMode; got != 0o666 || *closed.FileMode != 0o660 {
		t.Errorf("the mode is %o in the spec and %o in the description", got, *closed.FileMode)
	}
}

func TestReplay(t *testing.T) {
	const plain, withCDI = v1alpha1.InjectionMounts, v1alpha1.InjectionCDI
	renumbered := func(method v1alpha1.InjectionMethod, otherIsLost bool) *Description {
		description := describe(t, method)
		description.GPUs = map[string]cdi.ContainerEdits{"GPU-a": nodes("/dev/nvidia1"), "GPU-b": nodes("/dev/nvidia0")}
		if otherIsLost {
			delete(description.GPUs, "GPU-b")
		}
		return description
	}
	for name, test := range map[string]struct {
		then          v1alpha1.InjectionMethod
		now           *Description
		gone, refusal string
	}{
		"unchanged":                   {plain, describe(t, plain), "", ""},
		"CDI was turned on":           {plain, describe(t, withCDI), "", ""},
		"CDI was turned off":          {withCDI, describe(t, plain), "", "needs CDI"},
		"renumbered under CDI":        {withCDI, renumbered(withCDI, false), "", ""},
		"renumbered":                  {plain, renumbered(plain, false), "", "/dev/nvidia0 is now another GPU"},
		"renumbered onto a lost card": {plain, renumbered(plain, true), "", "/dev/nvidia0 is now another GPU"},
		"old driver's files are kept": {plain, describe(t, plain, "580.178.04", "595.91.07"), "", "driver is now 595.91.07"},
		"a library is gone":           {plain, describe(t, plain), "libnvcuvid", "libnvcuvid"},
		"a device is gone":            {plain, describe(t, plain), "nvidia-uvm-tools", "is gone"},
	} {
		earlier, err := describe(t, test.then).Answer([]string{"GPU-a"})
		if err != nil {
			t.Fatal(err)
		}
		err = test.now.CheckReplay(earlier, []string{"GPU-a"}, func(path string) bool { return test.gone == "" || !strings.Contains(path, test.gone) })
		if (err == nil) != (test.refusal == "") || err != nil && !strings.Contains(err.Error(), test.refusal) {
			t.Errorf("%s: got %v, want refusal %q", name, err, test.refusal)
		}
	}
}

func TestReplayOfNVIDIAsAnswers(t *testing.T) {
	description, exists := describe(t, v1alpha1.InjectionMounts), func(string) bool { return true }
	answer := &deviceplugin.ContainerAllocateResponse{
		CdiDevices: []*deviceplugin.CDIDevice{{Name: "k8s.device-plugin.nvidia.com/gpu=GPU-a"}},
		Devices:    []*deviceplugin.DeviceSpec{{ContainerPath: "/dev/nvidia0", HostPath: "/run/nvidia/driver/dev/nvidia0"}},
	}
	if err := description.CheckReplay(answer, []string{"GPU-a"}, exists); err != nil {
		t.Error(err)
	}
	if err := description.CheckReplay(answer, []string{"GPU-b"}, exists); err == nil {
		t.Error("a pod gets another GPU's device from their driver pod")
	}
}
