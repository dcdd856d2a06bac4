package node

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"net/netip"
	"os"
	"os/exec"
	"runtime"
	"syscall"

	"golang.org/x/sync/errgroup"

	"github.com/gpuwright/gpuwright/lab/gpusim"
	"github.com/gpuwright/gpuwright/lab/internal/files"
	"github.com/gpuwright/gpuwright/lab/internal/network"
	"github.com/gpuwright/gpuwright/lab/internal/proc"
)

// Supervise boots the node, again and again, until it powers off or fails to boot.
func (n Node) Supervise(ctx context.Context) error {
	// The node loses power with its supervisor, by a signal that is sent when the thread that started it ends.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if inotifyIsScarce() {
		if err := supplyInotify(); err != nil {
			return err
		}
	}
	for {
		end, err := n.runOnce(ctx)
		if err != nil {
			return err
		}
		if ctx.Err() != nil || !meansReboot(end) {
			log.Printf("powered off (%s)", end)
			return nil
		}
		log.Printf("rebooting (%s)", end)
		if err := n.Cgroup.Destroy(ctx); err != nil {
			return err
		}
	}
}

// meansReboot reads the end of PID 1. In a PID namespace, reboot(2) ends it with SIGHUP; SIGKILL is a power cut.
func meansReboot(end *os.ProcessState) bool {
	status, ok := end.Sys().(syscall.WaitStatus)
	return ok && status.Signaled() && (status.Signal() == syscall.SIGHUP || status.Signal() == syscall.SIGKILL)
}

// runOnce runs the node for one boot.
func (n Node) runOnce(ctx context.Context) (*os.ProcessState, error) {
	ctx, cutPower := context.WithCancel(ctx)
	defer cutPower()
	bootID := newBootID()
	pid1, handshake, err := n.startInit(ctx, bootID)
	if err != nil {
		return nil, fmt.Errorf("make the node's namespaces: %w", err)
	}
	defer func() { _ = handshake.Close() }()

	var group errgroup.Group
	group.Go(func() error {
		defer cutPower()
		return n.runHardware(ctx, pid1.Process.Pid, handshake, bootID)
	})
	_ = pid1.Wait() // PID 1 never ends well; how it ended is in ProcessState.
	cutPower()
	return pid1.ProcessState, group.Wait()
}

// startInit starts the process that will become systemd. It waits for a byte on the returned socket,
// and closes its end when it has moved into the node's root.
func (n Node) startInit(ctx context.Context, bootID string) (*exec.Cmd, *os.File, error) {
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM|syscall.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, nil, err
	}
	ours, theirs := os.NewFile(uintptr(fds[0]), "handshake"), os.NewFile(uintptr(fds[1]), "handshake")
	defer func() { _ = theirs.Close() }()

	cmd := proc.SelfCommand(ctx, BootCommand, n.Dir, bootID)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	cmd.ExtraFiles = []*os.File{theirs}
	cmd.SysProcAttr = &syscall.SysProcAttr{
		// The cgroup namespace comes later, as it takes its root from the cgroup that its maker is in.
		Cloneflags: uintptr(proc.Machine) &^ syscall.CLONE_NEWCGROUP,
		Pdeathsig:  syscall.SIGKILL,
		Setsid:     true,
	}
	if err := cmd.Start(); err != nil {
		return nil, nil, errors.Join(err, ours.Close())
	}
	return cmd, ours, nil
}

// runHardware equips the new namespaces of pid, lets the node boot, and acts as its GPU driver until ctx ends.
func (n Node) runHardware(ctx context.Context, pid int, handshake io.ReadWriter, bootID string) error {
	pid1, err := proc.Identify(pid)
	if err != nil {
		return err
	}
	if err := n.Cgroup.Create(); err != nil {
		return err
	}
	if err := n.Cgroup.Add(pid); err != nil {
		return err
	}
	if err := network.Plug(n.Hub, pid1, n.Slot, netip.MustParseAddr(gpusim.IP)); err != nil {
		return err
	}
	if !n.Spec.Proxy {
		if err := network.RouteOutside(pid1); err != nil {
			return err
		}
	}
	var driver net.Listener
	if err := pid1.Within(proc.Network, func() (err error) {
		driver, err = new(net.ListenConfig).Listen(ctx, "tcp", gpusim.Address)
		return err
	}); err != nil {
		return err
	}
	defer func() { _ = driver.Close() }()

	if _, err := handshake.Write([]byte{1}); err != nil {
		return err
	}
	if _, err := io.Copy(io.Discard, handshake); err != nil {
		return err
	}
	// Not earlier: until now, whoever entered the node would have found the host's root.
	if err := files.WriteJSON(n.path(bootFile), Uptime{Init: pid1, BootID: bootID}); err != nil {
		return err
	}
	err = gpusim.Serve(ctx, n.path(gpuDir), fmt.Sprintf("/proc/%d/root", pid), driver)
	if ctx.Err() == nil {
		return errors.Join(errors.New("the simulated GPU driver stopped"), err)
	}
	return nil
}

func newBootID() string {
	b := randomBytes(16)
	return fmt.Sprintf("%x-%x-%x-%x-%x", b[:4], b[4:6], b[6:8], b[8:10], b[10:])
}
