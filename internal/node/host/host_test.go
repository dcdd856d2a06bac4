package host_test

import (
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/gpuwright/gpuwright/internal/node/host"
	"github.com/gpuwright/gpuwright/internal/node/host/hosttest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestAbsoluteLinksStayInsideTheRoot(t *testing.T) {
	h := hosttest.New(t)
	h.Write("/snap/kubelet/file", "inside\n")
	h.Link("/snap/kubelet", "/var/lib/kubelet")
	if got := h.Value("/var/lib/kubelet/file"); got != "inside" {
		t.Errorf("read %q", got)
	}
}

func TestGPUsAreNVIDIAsDisplayControllersInAddressOrder(t *testing.T) {
	h := hosttest.New(t)
	h.AddPCIDevice("10000:01:00.0", "0x10de", "0x030000", "")
	h.AddPCIDevice("c000:01:00.0", "0x10de", "0x030200", "vfio-pci")
	h.AddPCIDevice("0000:01:00.1", "0x10de", "0x040300", "snd_hda_intel")
	h.AddPCIDevice("0000:05:00.0", "0x10de", "0x068000", "nvidia-nvswitch")
	h.AddPCIDevice("0000:06:00.0", "0x1a03", "0x030000", "ast")
	gpus, err := h.GPUs()
	must(t, err)
	bridges := []string{"pci0000:00", "0000:00:01.0"}
	want := []host.PCIDevice{
		{Address: "c000:01:00.0", DeviceID: "20b5", Class: "0302", Driver: "vfio-pci", Bridges: bridges},
		{Address: "10000:01:00.0", DeviceID: "20b5", Class: "0300", Bridges: bridges},
	}
	if diff := cmp.Diff(want, gpus); diff != "" {
		t.Error(diff)
	}
}

func TestAFailedReadIsNotAnEmptyBus(t *testing.T) {
	h := hosttest.New(t)
	h.AddGPU("0000:01:00.0")
	h.Remove("/sys/devices/pci0000:00/0000:00:01.0/0000:01:00.0/class")
	if _, err := h.GPUs(); err == nil {
		t.Error("an unreadable device was passed over")
	}
	h.Remove("/sys/bus/pci")
	if gpus, err := h.GPUs(); err != nil || len(gpus) > 0 {
		t.Errorf("a kernel without PCI gives %v, %v", gpus, err)
	}
	h.Remove("/sys")
	if _, err := h.GPUs(); err == nil {
		t.Error("a missing sysfs passed for a machine without GPUs")
	}
}

func TestDriverFactsFromProc(t *testing.T) {
	h := hosttest.New(t)
	if got := h.LoadedDriver(); got != "" {
		t.Errorf("found driver %q", got)
	}
	h.Write("/proc/driver/nvidia/version", "NVRM version: NVIDIA UNIX Open Kernel Module for x86_64  580.178.04  Release Build\nGCC version:  gcc version 16.2.0 (GCC)\n")
	h.Write("/proc/driver/nvidia/gpus/0000:00:06.0/information", "Model: \t\t NVIDIA H200\nDevice Minor: \t 3\n")
	h.Write("/proc/devices", "Character devices:\n195 nvidia\n239 nvidia-uvm\n\nBlock devices:\n  7 loop\n")
	minor, err := h.DeviceMinor("0000:00:06.0")
	major, _ := h.CharMajor("nvidia-uvm")
	_, isChar := h.CharMajor("loop")
	if version := h.LoadedDriver(); version != "580.178.04" || err != nil || minor != 3 || major != 239 || isChar {
		t.Errorf("version %q, minor %d (%v), major %d, block driver found: %t", version, minor, err, major, isChar)
	}
}

func journaled(t *testing.T, h *hosttest.Host) (changes []host.Change) {
	t.Helper()
	must(t, h.LoadState("journal.json", 1, &changes))
	return changes
}

func TestJournalRecordsChangesAndRepeatsNothing(t *testing.T) {
	h := hosttest.New(t)
	h.Mkdir("/run")
	h.Write("/dev/nvidia0", "")
	h.Write("/dev/char/1:3", "somebody else's")
	file := host.File{Path: "/run/cdi/gpuwright.json", Content: []byte("{}"), Mode: 0o644}
	var first os.FileInfo
	for range 2 {
		journal, err := host.OpenJournal(h.Root)
		must(t, err)
		must(t, errors.Join(journal.WriteFile(file), journal.Symlink("../nvidia0", "/dev/char/195:0"), journal.Symlink("../null", "/dev/char/1:3")))
		info, err := h.Stat(file.Path)
		if must(t, err); first == nil {
			first = info
		} else if !os.SameFile(first, info) {
			t.Error("the same content was written again")
		}
	}
	want := []host.Change{
		{Kind: host.ChangeDir, Target: "/run/cdi"},
		{Kind: host.ChangeFile, Target: file.Path},
		{Kind: host.ChangeLink, Target: "/dev/char/195:0", BootID: "first"},
	}
	if diff := cmp.Diff(want, journaled(t, h)); diff != "" {
		t.Error(diff)
	}

	h.Boot("second")
	journal, err := host.OpenJournal(h.Root)
	must(t, err)
	must(t, journal.RemoveFiles(func(string) bool { return true }))
	if diff := cmp.Diff(want[:1], journaled(t, h)); diff != "" || h.Exists(file.Path) {
		t.Errorf("after a reboot and a removal the file exists: %t\n%s", h.Exists(file.Path), diff)
	}
}

func TestNothingChangesThatCannotBeRecorded(t *testing.T) {
	h := hosttest.New(t)
	journal, err := host.OpenJournal(h.Root)
	must(t, err)
	h.Write("/var/lib", "a file where a directory has to be")
	if err := journal.WriteFile(host.File{Path: "/spec.json", Mode: 0o644}); err == nil || h.Exists("/spec.json") {
		t.Errorf("the file was written with no record (%v)", err)
	}
}

func TestAWriteClearsWhatAKilledWriteLeft(t *testing.T) {
	h := hosttest.New(t)
	h.Write(host.StateDir+"/.state.json123456", "half")
	must(t, h.SaveState("state.json", 1, "whole"))
	if entries, _ := h.ReadDir(host.StateDir); len(entries) != 1 {
		t.Errorf("the directory holds %v", entries)
	}
}

func TestFilesAreLabeledOnlyUnderSELinux(t *testing.T) {
	h, labels := hosttest.New(t), host.RecordLabels(t)
	journal, err := host.OpenJournal(h.Root)
	must(t, err)
	must(t, journal.WriteFile(host.File{Path: "/plain", Mode: 0o755, SELinuxLabel: "first"}))
	h.Write("/sys/fs/selinux/enforce", "1")
	must(t, journal.WriteFile(host.File{Path: "/confined", Mode: 0o755, SELinuxLabel: "second"}))
	if diff := cmp.Diff([]string{"security.selinux=second"}, *labels); diff != "" {
		t.Error(diff)
	}
}

func TestStateThatCannotBeReadIsNeverLost(t *testing.T) {
	h := hosttest.New(t)
	var data []string
	h.Write(host.StateDir+"/newer.json", `{"formatVersion": 2, "data": {}}`)
	err := h.LoadState("newer.json", 1, &data)
	if err == nil || errors.Is(err, host.ErrDamagedState) || !strings.Contains(err.Error(), "format 2") || !h.Exists(host.StateDir+"/newer.json") {
		t.Errorf("a newer format gives %v", err)
	}
	h.Write(host.StateDir+"/cut.json", `{"formatVersion": 1, "da`)
	if err := h.LoadState("cut.json", 1, &data); !errors.Is(err, host.ErrDamagedState) || !h.Exists(host.StateDir+"/cut.json.damaged") {
		t.Errorf("a damaged file gives %v", err)
	}
}
