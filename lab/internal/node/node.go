// Package node makes, boots and enters the machines of a lab.
//
// A node is a set of namespaces with systemd as PID 1. Its supervisor, a daemon outside them, plays the hardware:
// it boots the node, boots it again after a reboot or a power cut, and runs the simulated GPU driver.
package node

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"

	"github.com/gpuwright/gpuwright/lab/gpusim"
	"github.com/gpuwright/gpuwright/lab/internal/cgroup"
	"github.com/gpuwright/gpuwright/lab/internal/files"
	"github.com/gpuwright/gpuwright/lab/internal/network"
	"github.com/gpuwright/gpuwright/lab/internal/parts"
	"github.com/gpuwright/gpuwright/lab/internal/proc"
	"github.com/gpuwright/gpuwright/lab/internal/spec"
)

// The hidden commands of the lab that must call Supervise and Boot. Each takes a node's directory.
const (
	SuperviseCommand = "supervise-node"
	BootCommand      = "boot-node"
)

// The contents of a node's directory.
const (
	nodeFile       = "node.json"
	supervisorFile = "supervisor.json"
	bootFile       = "boot.json"
	logFile        = "supervisor.log"
	upperDir       = "upper" // what the node has written, except to /var
	varDir         = "var"   // apart, because containerd's overlays cannot be kept on an overlay
	workDir        = "work"
	rootDir        = "root" // a mount point, empty outside the node
	sysctlDir      = "sysctl"
	standInFile    = "stand-in"
	gpuDir         = "gpusim"
)

// rebootSignal is SIGRTMIN+5, which has systemd shut down in order and reboot.
const rebootSignal = unix.Signal(39)

// Node is one machine. Its fields never change once it is created.
type Node struct {
	Dir        string          `json:"dir"`
	Spec       spec.Node       `json:"spec"`
	Slot       network.Slot    `json:"slot"`
	Kubernetes spec.Kubernetes `json:"kubernetes"`
	Parts      parts.Set       `json:"parts"`
	// Security is the module with which the node's runtime confines pods.
	Security spec.SecurityModule `json:"security,omitempty"`
	// ToolsDir is a directory of the host that the node sees, read-only, on the PATH of Exec.
	ToolsDir string  `json:"toolsDir"`
	Hub      proc.ID `json:"hub"`
	// Cgroup holds the node's own processes. It is made anew for each boot.
	Cgroup           cgroup.Group `json:"cgroup"`
	SupervisorCgroup cgroup.Group `json:"supervisorCgroup"`
}

// Uptime is one run of a node, from a boot to the next.
type Uptime struct {
	Init   proc.ID `json:"init"`
	BootID string  `json:"bootID"`
}

// Load reads the node that was created in dir.
func Load(dir string) (Node, error) {
	var n Node
	err := files.ReadJSON(filepath.Join(dir, nodeFile), &n)
	return n, err
}

func (n Node) path(name string) string { return filepath.Join(n.Dir, name) }

// PowerOn starts the node's supervisor, which boots it.
func (n Node) PowerOn(ctx context.Context) error {
	if err := n.cutPower(ctx); err != nil {
		return err
	}
	if err := n.SupervisorCgroup.Create(); err != nil {
		return err
	}
	supervisor, err := proc.Daemon{
		Args:    []string{proc.Self, SuperviseCommand, n.Dir},
		LogFile: n.path(logFile),
		Cgroup:  n.SupervisorCgroup,
		Network: n.Hub,
	}.Start(ctx)
	if err != nil {
		return fmt.Errorf("start the supervisor of %s: %w", n.Spec.Name, err)
	}
	return files.WriteJSON(n.path(supervisorFile), supervisor)
}

// Destroy ends the node and removes its disk.
func (n Node) Destroy(ctx context.Context) error {
	if err := n.cutPower(ctx); err != nil {
		return err
	}
	return os.RemoveAll(n.Dir)
}

// cutPower ends the supervisor first, or it would boot the node again.
func (n Node) cutPower(ctx context.Context) error {
	if err := n.SupervisorCgroup.Destroy(ctx); err != nil {
		return err
	}
	return n.Cgroup.Destroy(ctx)
}

// CheckPower returns an error, with the supervisor's last words, if the node is off and will stay so.
func (n Node) CheckPower() error {
	var supervisor proc.Running
	if err := files.ReadJSON(n.path(supervisorFile), &supervisor); err != nil {
		return err
	}
	if !supervisor.ID.Alive() {
		return fmt.Errorf("the node is off%s", files.Tail(supervisor.LogFile))
	}
	return nil
}

// Uptime returns the node's current run, or an error if it is not running.
func (n Node) Uptime() (Uptime, error) {
	var uptime Uptime
	if err := files.ReadJSON(n.path(bootFile), &uptime); err != nil || !uptime.Init.Alive() {
		return Uptime{}, fmt.Errorf("node %s is not running: if it is not rebooting, start it with `lab reboot %[1]s`", n.Spec.Name)
	}
	return uptime, nil
}

// Reboot starts a reboot, or switches on a node that is off, and returns the boot ID that will be replaced.
// A hard reboot is a power cut.
func (n Node) Reboot(ctx context.Context, hard bool) (oldBootID string, err error) {
	uptime, _ := n.Uptime() // Zero for a node between two boots, where signals find no process and none is needed.
	switch {
	case n.CheckPower() != nil:
		return uptime.BootID, n.PowerOn(ctx)
	case hard:
		n.Cgroup.KillAtOnce()
		err = uptime.Init.Signal(unix.SIGKILL)
		n.Cgroup.Thaw()
	default:
		err = uptime.Init.Signal(rebootSignal)
	}
	if errors.Is(err, proc.ErrGone) {
		err = nil
	}
	return uptime.BootID, err
}

// ControlGPUs passes a command to the node's simulated driver.
func (n Node) ControlGPUs(ctx context.Context, words []string, out io.Writer) error {
	if _, err := n.Uptime(); err != nil {
		return err
	}
	return gpusim.Control(ctx, n.path(gpuDir), words, out)
}
