//go:build linux && cgo

package main

import (
	"fmt"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// privateMounts is a mount namespace of this thread's own, whose changes the host never sees.
// Where there is none, as for an ordinary user, it is nil and masks nothing.
type privateMounts struct{ masked []string }

func newPrivateMounts() *privateMounts {
	if unix.Unshare(unix.CLONE_NEWNS) != nil || unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, "") != nil {
		return nil
	}
	return &privateMounts{}
}

// maskOtherGPUs makes the other cards' nodes fail to open. They still look right, so NVML does not make them anew.
func (m *privateMounts) maskOtherGPUs(pciAddress string) {
	if m == nil {
		return
	}
	minor, err := machine.DeviceMinor(pciAddress)
	if err != nil {
		return
	}
	nodes, _ := filepath.Glob("/dev/nvidia[0-9]*")
	for _, node := range nodes {
		if node != fmt.Sprintf("/dev/nvidia%d", minor) && unix.Mount(node, node, "", unix.MS_BIND, "") == nil {
			m.masked = append(m.masked, node)
			_ = unix.Mount("", node, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_NODEV, "")
		}
	}
}

// unmask reports whether there was a mask to remove.
func (m *privateMounts) unmask() bool {
	if m == nil {
		return false
	}
	for _, node := range m.masked {
		_ = unix.Unmount(node, unix.MNT_DETACH)
	}
	return len(m.masked) > 0
}
