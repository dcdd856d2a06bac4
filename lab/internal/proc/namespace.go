package proc

import (
	"fmt"
	"runtime"

	"golang.org/x/sys/unix"
)

// Namespaces is a set of kinds of namespace.
type Namespaces int

// The sets of namespaces that the lab enters.
const (
	Network Namespaces = unix.CLONE_NEWNET
	Machine Namespaces = Network | unix.CLONE_NEWNS | unix.CLONE_NEWUTS | unix.CLONE_NEWIPC | unix.CLONE_NEWPID | unix.CLONE_NEWCGROUP
)

// Within calls do on a thread that has joined namespaces of the process.
// Sockets that do opens and programs that it starts stay in them; goroutines that it starts do not.
func (id ID) Within(namespaces Namespaces, do func() error) error {
	result := make(chan error)
	go func() {
		// Never unlocked: the thread ends with this goroutine, so no other code runs in the namespaces.
		runtime.LockOSThread()
		err := id.withPidfd(func(fd int) error {
			// A thread that shares its root directory cannot change its mount namespace.
			if err := unix.Unshare(unix.CLONE_FS); err != nil {
				return err
			}
			return unix.Setns(fd, int(namespaces))
		})
		if err != nil {
			result <- fmt.Errorf("enter the namespaces of process %d: %w", id.PID, err)
			return
		}
		result <- do()
	}()
	return <-result
}

// The main thread stands for the whole process in /proc and never ends, so Within must not get it.
func init() { runtime.LockOSThread() }
