package host_test

import (
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/gpuwright/gpuwright/internal/node/host"
	"github.com/gpuwright/gpuwright/internal/node/host/hosttest"
)

// FuzzKernelFiles gives one text to every reader of the kernel's and the system's files.
func FuzzKernelFiles(f *testing.F) {
	for _, seed := range []string{
		"NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  580.178.04  Release Build\n", "Model: T4\nDevice Minor: \t 3\n",
		"Character devices:\n195 nvidia\n\nBlock devices:\n", "kernel/nvidia.ko.zst: kernel/drm.ko kernel/i2c-core.ko\n", "options nvidia NVreg_A=1\r\n",
		"0: 00000002 00000000 00010000 0001 01 4711 /run/a b.sock\n", "ID=\"ubuntu\"\r\n", "HTTP_PROXY=a\x00SECRET=b\x00", "0x030200\n",
		"0::/system.slice/k3s.service\n", "5:devices:/kubepods.slice\n1:name=systemd:/kubepods.slice/a:b.scope\n",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, content string) {
		const address = "0000:01:00.0"
		h := hosttest.New(t)
		h.AddGPU(address)
		for _, file := range []string{
			"/proc/driver/nvidia/version", "/proc/driver/nvidia/gpus/" + address + "/information", "/proc/devices", "/lib/modules/1/modules.dep", "/etc/modprobe.d/a.conf",
			"/proc/1/net/unix", "/etc/os-release", "/proc/1/environ", "/proc/1/cgroup",
			"/sys/bus/pci/devices/" + address + "/class", "/sys/bus/pci/devices/" + address + "/numa_node",
		} {
			h.Write(file, content)
		}
		_, _ = h.DeviceMinor(address)
		h.CharMajor("nvidia")
		h.FindModule("1", "nvidia")
		words := append(h.ModuleOptions("nvidia"), h.LoadedDriver(), h.OSRelease("ID"), h.UnitOf(1))
		groups := h.Cgroups(1)
		words = append(words, groups.Devices, groups.Systemd, groups.Unified)
		for _, socket := range h.Sockets() {
			words = append(words, socket.Inode)
		}
		for _, word := range words {
			if !strings.Contains(content, word) || strings.Contains(word, "\n") {
				t.Errorf("%q is not from one of its lines", word)
			}
		}
		for _, variable := range h.Environment(1, "HTTP_PROXY") {
			if !strings.HasPrefix(strings.ToUpper(variable), "HTTP_PROXY") {
				t.Errorf("%q was not asked for", variable)
			}
		}
		if _, err := h.GPUs(); err != nil {
			t.Error(err)
		}
	})
}

func FuzzStateFile(f *testing.F) {
	f.Add(`{"formatVersion": 1, "data": {"gpus": ["a"]}}`)
	f.Fuzz(func(t *testing.T, content string) {
		h, file := hosttest.New(t), host.StateDir+"/a.json"
		h.Write(file, content)
		var data struct{ GPUs []string }
		if errors.Is(h.LoadState("a.json", 1, &data), host.ErrDamagedState) {
			file += ".damaged"
		}
		if kept, err := os.ReadFile(h.At(file)); string(kept) != content {
			t.Errorf("it is kept as %q (%v)", kept, err)
		}
	})
}
