// Package hosttest builds a host in a temporary directory, for tests.
package hosttest

import (
	"net"
	"os"
	"path/filepath"
	"testing"

	"github.com/gpuwright/gpuwright/internal/node/host"
)

// Host is a host that a test can rearrange.
type Host struct {
	host.Root
	t *testing.T
}

// New returns a host with an empty PCI bus, in its first boot.
func New(t *testing.T) *Host {
	t.Helper()
	// The test's own directory has a name too long for a socket below it.
	dir, err := os.MkdirTemp("", "host")
	h := &Host{host.Root(dir), t}
	h.must(err)
	t.Cleanup(func() { h.must(os.RemoveAll(dir)) })
	h.Mkdir("/sys/bus/pci/devices")
	h.Boot("first")
	return h
}

func (h *Host) must(err error) {
	if err != nil {
		h.t.Fatal(err)
	}
}

// At returns where a host path is, following no links.
func (h *Host) At(path string) string { return filepath.Join(string(h.Root), path) }

// Mkdir makes a directory.
func (h *Host) Mkdir(path string) { h.must(os.MkdirAll(h.At(path), 0o755)) }

// Write makes a file.
func (h *Host) Write(path, content string) {
	h.Mkdir(filepath.Dir(path))
	h.must(os.WriteFile(h.At(path), []byte(content), 0o644))
}

// Link makes a symbolic link.
func (h *Host) Link(target, path string) {
	h.Mkdir(filepath.Dir(path))
	h.must(os.Symlink(target, h.At(path)))
}

// Listen listens on a Unix socket until the test ends, and lists it as the kernel does.
func (h *Host) Listen(path string) *net.UnixListener {
	h.Mkdir(filepath.Dir(path))
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: h.At(path)})
	h.must(err)
	h.t.Cleanup(func() { _ = listener.Close() })
	h.Write("/proc/1/net/unix", h.Value("/proc/1/net/unix")+"\n0000000000000000: 00000002 00000000 00010000 0001 01 4711 "+path+"\n")
	return listener
}

// Remove removes a file or a tree.
func (h *Host) Remove(path string) { h.must(os.RemoveAll(h.At(path))) }

// Boot sets the boot ID.
func (h *Host) Boot(id string) { h.Write("/proc/sys/kernel/random/boot_id", id+"\n") }

// AddPCIDevice puts a device on the bus. It has no driver if that is empty.
func (h *Host) AddPCIDevice(address, vendor, class, driver string) {
	dir := "/devices/pci0000:00/0000:00:01.0/" + address
	for name, value := range map[string]string{"vendor": vendor, "class": class, "device": "0x20b5", "numa_node": "-1"} {
		h.Write("/sys"+dir+"/"+name, value+"\n")
	}
	if driver != "" {
		h.Link("../../../../bus/pci/drivers/"+driver, "/sys"+dir+"/driver")
	}
	h.Link("../../.."+dir, "/sys/bus/pci/devices/"+address)
}

// AddGPU puts a card on the bus that NVIDIA's driver holds.
func (h *Host) AddGPU(address string) { h.AddPCIDevice(address, "0x10de", "0x030200", "nvidia") }

// LoadDriver shows NVIDIA's modules as loaded.
func (h *Host) LoadDriver(version string) {
	h.Write("/sys/module/nvidia/initstate", "live\n")
	h.Write("/sys/module/nvidia/version", version+"\n")
	h.Write("/sys/module/nvidia_uvm/initstate", "live\n")
}
