package gpusim

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"

	"github.com/gpuwright/gpuwright/lab/gpusim/driver"
	"github.com/gpuwright/gpuwright/lab/gpusim/hardware"
	"github.com/gpuwright/gpuwright/lab/gpusim/kernelfs"
	"github.com/gpuwright/gpuwright/lab/gpusim/userspace"
)

// The contents of a state directory.
const (
	nodeFile        = "node.json"
	installedMarker = "installed"
	kernelDir       = "kernel"
	controlSocket   = "control.sock"
)

// Config describes a node to [Create].
type Config struct {
	// Name seeds the UUIDs and serial numbers, so it must differ between nodes.
	Name     string   `json:"name"`
	Hardware Hardware `json:"hardware"`
	// HostDriver has the first boot install [DefaultDriverVersion] into the node's root.
	HostDriver bool   `json:"hostDriver"`
	Layout     Layout `json:"layout"`
	// NoAutoload has no boot load the host's driver.
	NoAutoload bool `json:"noAutoload,omitempty"`
	// Kernel is the release that the node claims to run.
	Kernel     string `json:"kernel"`
	SecureBoot bool   `json:"secureBoot,omitempty"`
	// WritableRoot is where a node with a read-only root has it mounted for writing, so that its driver can be changed.
	WritableRoot string `json:"writableRoot,omitempty"`
	// NoModprobe leaves out the stand-in for modprobe.
	NoModprobe bool `json:"noModprobe,omitempty"`
	// EagerUVM has each boot load nvidia_uvm and make its device nodes.
	EagerUVM bool `json:"eagerUVM,omitempty"`
	// InContainer has the module loaded by an outer host, also when the node has none of the driver's files.
	InContainer bool `json:"inContainer,omitempty"`
	// Withheld is how many GPUs, the last in PCI address order, have no device nodes.
	Withheld  int       `json:"withheld,omitempty"`
	Artifacts Artifacts `json:"artifacts"`
}

// node is what survives a reboot.
type node struct {
	Config Config        `json:"config"`
	Majors driver.Majors `json:"majors"`
	State  driver.State  `json:"state"`

	dir string
}

// Create records a new node's hardware in stateDir, which it makes. The
// directory belongs to this package and must outlive the node's reboots.
func Create(stateDir string, config Config) error {
	procDevices, err := os.ReadFile("/proc/devices")
	if err != nil {
		return err
	}
	majors, err := driver.PickMajors(string(procDevices))
	if err != nil {
		return err
	}
	state := driver.NewState(len(config.Hardware), "")
	state.EagerUVM, state.NoAutoload, state.Kernel, state.SecureBoot = config.EagerUVM, config.NoAutoload, config.Kernel, config.SecureBoot
	if config.HostDriver {
		state.LibraryVersion = DefaultDriverVersion
	}
	if config.InContainer {
		state.OuterVersion = DefaultDriverVersion
	}
	if err := os.MkdirAll(stateDir, 0o755); err != nil {
		return err
	}
	return node{Config: config, Majors: majors, State: state, dir: stateDir}.save()
}

func loadNode(stateDir string) (node, error) {
	n := node{dir: stateDir}
	data, err := os.ReadFile(n.path(nodeFile))
	if err == nil {
		err = json.Unmarshal(data, &n)
	}
	if err != nil {
		return node{}, fmt.Errorf("read the node's simulated hardware (take the lab down and up to recreate it): %w", err)
	}
	return n, nil
}

func (n node) save() error {
	data, err := json.MarshalIndent(n, "", "  ")
	if err != nil {
		return err
	}
	return renameio.WriteFile(n.path(nodeFile), data, 0o644)
}

func (n node) path(name string) string { return filepath.Join(n.dir, name) }

func (n node) kernel() kernelfs.FS {
	return kernelfs.FS{
		Machine: hardware.NewMachine(n.Config.Name, n.Config.Hardware), Majors: n.Majors, Withheld: n.Config.Withheld, Dir: n.path(kernelDir),
	}
}

// Boot mounts the simulated hardware under root and makes its device nodes.
// Call it at each boot in the node's private mount namespace, after the root
// and its /proc, /sys and /dev are mounted and before pivot_root.
func Boot(ctx context.Context, stateDir, root string) error {
	defer unix.Umask(unix.Umask(0o022)) // Pods that are not root must be able to enter the directories.
	n, err := loadNode(stateDir)
	if err != nil {
		return err
	}
	if err := n.installOnce(ctx, userspace.Host{Root: root, Layout: n.Config.Layout}); err != nil {
		return err
	}
	return n.kernel().Mount(root, n.State.Booted())
}

// Kernel returns the release that the node claims to run in its next boot.
func Kernel(stateDir string) (string, error) {
	n, err := loadNode(stateDir)
	return n.State.Booted().Kernel, err
}

// installOnce leaves later boots with whatever has happened to the node's files since.
func (n node) installOnce(ctx context.Context, host userspace.Host) error {
	if _, err := os.Stat(n.path(installedMarker)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if !n.Config.NoModprobe {
		if err := host.InstallModprobe(n.Config.Artifacts.Dir); err != nil {
			return err
		}
	}
	if n.Config.HostDriver {
		if err := host.InstallDriver(ctx, n.Config.Artifacts.Dir, DefaultDriverVersion, ""); err != nil {
			return err
		}
	}
	return os.WriteFile(n.path(installedMarker), nil, 0o644)
}
