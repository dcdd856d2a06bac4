package gputest

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/exec"
	"syscall"

	"github.com/moby/sys/reexec"
	"golang.org/x/sys/unix"
)

const (
	// scratchDir has a tmpfs that only this program sees, so nothing is written to the host, and its noexec does not matter.
	scratchDir = "/tmp"

	// These are the names under which the program starts itself.
	trialName    = "gputest-trial"
	isolatedName = "gputest-isolated"
)

func init() {
	reexec.Register(trialName, func() {
		if err := mountScratch(); err != nil {
			exitWith(err)
		}
	})
}

// exitWith ends a child of this program, whose parent reports the error.
func exitWith(err error) { log.New(os.Stderr, "", 0).Fatal(err) }

// isolated has run called in a mount namespace of its own, by starting the program again.
// Where the machine allows none, run is called in this process, with the reason.
func isolated(ctx context.Context, run func(noNamespace error) (int, error)) (int, error) {
	if os.Args[0] == isolatedName {
		if err := mountScratch(); err != nil {
			return 0, err
		}
		unix.Umask(0o022) // A container's user must be able to read what is unpacked.
		return run(nil)
	}
	var refusal error
	for _, namespaces := range []uintptr{unix.CLONE_NEWNS, unix.CLONE_NEWNS | unix.CLONE_NEWUSER} {
		// A trial shows more than the clone does: AppArmor can grant a user namespace, and refuse every mount in it.
		if _, refusal = output(ctx, selfIn(namespaces, trialName)); refusal == nil {
			return forward(ctx, selfIn(namespaces, append([]string{isolatedName}, os.Args[1:]...)...))
		}
	}
	return run(fmt.Errorf("it needs a mount namespace, and so root or user namespaces (%w)", refusal))
}

func selfIn(namespaces uintptr, args ...string) *exec.Cmd {
	cmd := reexec.Command(args...)
	cmd.SysProcAttr.Cloneflags = namespaces
	if namespaces&unix.CLONE_NEWUSER != 0 {
		cmd.SysProcAttr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
		cmd.SysProcAttr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
	}
	return cmd
}

// forward gives a child our output and our signals, and returns its exit code.
func forward(ctx context.Context, cmd *exec.Cmd) (int, error) {
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	if err := cmd.Start(); err != nil {
		return 0, err
	}
	defer context.AfterFunc(ctx, func() { _ = cmd.Process.Signal(syscall.SIGTERM) })()
	err := cmd.Wait()
	if exit, ran := errors.AsType[*exec.ExitError](err); ran && exit.Exited() {
		return exit.ExitCode(), nil
	}
	return exitPassed, err
}

func mountScratch() error {
	// First of all, since the host would otherwise get every mount that is made here.
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_SLAVE, ""); err != nil {
		return fmt.Errorf("making the mounts private: %w", err)
	}
	if err := unix.Mount("tmpfs", scratchDir, "tmpfs", 0, ""); err != nil {
		return fmt.Errorf("mounting a tmpfs: %w", err)
	}
	return nil
}
