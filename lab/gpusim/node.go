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
	HostDriver bool `json:"hostDriver"`
	// Lib64 puts the libraries in /usr/lib64, as on RHEL, and not in Ubuntu's multiarch directory.
	Lib64     bool      `json:"lib64"`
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
	version := ""
	if config.HostDriver {
		version = DefaultDriverVersion
	}
	if err := os.MkdirAll(stateDir, 0o755); err != nil {
		return err
	}
	return node{Config: config, Majors: majors, State: driver.NewState(config.Hardware.Count, version), dir: stateDir}.save()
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
	return kernelfs.FS{Machine: hardware.NewMachine(n.Config.Name, n.Config.Hardware), Majors: n.Majors, Dir: n.path(kernelDir)}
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
	if err := n.installOnce(ctx, userspace.Host{Root: root, Lib64: n.Config.Lib64}); err != nil {
		return err
	}
	return n.kernel().Mount(root, n.State.Booted())
}

// installOnce leaves later boots with whatever has happened to the node's files since.
func (n node) installOnce(ctx context.Context, host userspace.Host) error {
	if _, err := os.Stat(n.path(installedMarker)); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := host.InstallModprobe(n.Config.Artifacts.Dir); err != nil {
		return err
	}
	if n.Config.HostDriver {
		if err := host.InstallDriver(ctx, n.Config.Artifacts.Dir, DefaultDriverVersion, ""); err != nil {
			return err
		}
	}
	return os.WriteFile(n.path(installedMarker), nil, 0o644)
}
