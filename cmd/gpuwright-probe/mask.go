//go:build linux && cgo

package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/gpuwright/gpuwright/internal/node/host"
)

// privateMounts is a mount namespace of this thread's own, whose changes the host never sees.
// Where there is none, as for an ordinary user, it is nil and masks nothing.
type privateMounts struct{ masked []string }

// newPrivateMounts still follows the host's unmounts, so that a process that stays keeps no volume busy.
func newPrivateMounts() *privateMounts {
	if unix.Unshare(unix.CLONE_NEWNS) != nil || unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, "") != nil {
		return nil
	}
	return &privateMounts{}
}

// maskOtherGPUs makes the other cards' nodes fail to open. They still look right, so NVML does not make them anew.
func (m *privateMounts) maskOtherGPUs(root host.Root, pciAddresses ...string) {
	if m == nil {
		return
	}
	var kept []string
	for _, address := range pciAddresses {
		minor, err := root.DeviceMinor(address)
		if err != nil {
			return
		}
		kept = append(kept, fmt.Sprint("nvidia", minor))
	}
	nodes, _ := filepath.Glob(filepath.Join(string(root), "dev/nvidia[0-9]*"))
	for _, node := range nodes {
		if !slices.Contains(kept, filepath.Base(node)) && unix.Mount(node, node, "", unix.MS_BIND, "") == nil {
			m.masked = append(m.masked, node)
			// In a user namespace, a remount is refused if it drops the nosuid or noexec that /dev has.
			_ = unix.Mount("", node, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_NODEV|unix.MS_NOSUID|unix.MS_NOEXEC, "")
		}
	}
}

// restartMasked masks the other cards for a process with many threads: after an exec, all share this thread's namespace.
func restartMasked(root string, pciAddresses []string) error {
	const mark = "GPUWRIGHT_MASKED=1"
	if slices.Contains(os.Environ(), mark) {
		return nil
	}
	// Outside its image the probe is started through its own loader, which os.Args leaves out.
	commandLine, err := os.ReadFile("/proc/self/cmdline")
	if err != nil {
		return err
	}
	args := strings.Split(strings.TrimSuffix(string(commandLine), "\x00"), "\x00")
	self, err := exec.LookPath(args[0])
	if err != nil {
		return err
	}
	defer giveUpAfterPatience().Stop()
	newPrivateMounts().maskOtherGPUs(host.Root(root), pciAddresses...)
	// The threads mostly wait in the driver. Go and glibc would otherwise keep memory for each core.
	return unix.Exec(self, args, []string{mark, "GOMAXPROCS=1", "GOGC=25", "MALLOC_ARENA_MAX=1"})
}

func (m *privateMounts) masksAny() bool { return m != nil && len(m.masked) > 0 }

// unmask reports whether there was a mask to remove.
func (m *privateMounts) unmask() bool {
	if !m.masksAny() {
		return false
	}
	for _, node := range m.masked {
		_ = unix.Unmount(node, unix.MNT_DETACH)
	}
	return true
}
