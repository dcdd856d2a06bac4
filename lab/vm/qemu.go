package vm

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"time"
)

var kernelArgs = []string{
	"console=ttyS0", "quiet",
	// With qemu's -no-reboot, any crash ends the machine at once.
	"oops=panic", "panic=-1",
	// On a busy host, the check takes a late timer for a broken one and panics.
	"no_timer_check",
	// These self-tests are slow under emulation.
	"cryptomgr.notests",
}

// Run boots the machine, runs the program and returns its exit code. If the guest gives none, the error has the kernel's log.
func (m Machine) Run(ctx context.Context, program Program, timeout time.Duration, stdout, stderr io.Writer) (int, error) {
	initramfs, err := m.initramfs(program)
	if err != nil {
		return 0, err
	}
	defer func() { _ = initramfs.Close() }()

	running, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	var console, status strings.Builder
	// In the order that init.sh expects.
	err = m.boot(running, initramfs, &console, stdout, stderr, &status)
	code, noCode := strconv.Atoi(strings.TrimSpace(status.String()))
	switch {
	case err == nil && noCode == nil:
		return code, nil
	case ctx.Err() != nil:
		return 0, context.Cause(ctx)
	case running.Err() != nil:
		err = fmt.Errorf("the guest was still running after %s: --timeout gives it longer", timeout)
	case err == nil:
		err = fmt.Errorf("the guest died before %s had ended", program.name)
	}
	log := strings.TrimSpace(strings.ReplaceAll(console.String(), "\r", ""))
	if log == "" {
		return 0, fmt.Errorf("%w\n--- the kernel logged nothing", err)
	}
	return 0, fmt.Errorf("%w\n--- the kernel's log\n%s", err, log)
}

// boot runs qemu until the guest is off, with a serial port for each output. Other devices would need modules loaded.
func (m Machine) boot(ctx context.Context, initramfs *os.File, outputs ...io.Writer) (err error) {
	cmd := exec.CommandContext(ctx, "qemu-system-x86_64", "-accel", "tcg", "-m", "1G",
		"-nodefaults", "-no-user-config", "-nic", "none", "-display", "none", "-no-reboot",
		"-kernel", m.kernel, "-append", strings.Join(kernelArgs, " "))
	inherit := func(file *os.File) string {
		cmd.ExtraFiles = append(cmd.ExtraFiles, file)
		return fmt.Sprintf("/proc/self/fd/%d", 2+len(cmd.ExtraFiles))
	}
	cmd.Args = append(cmd.Args, "-initrd", inherit(initramfs))
	for _, out := range outputs {
		port, portErr := newSerialPort(out)
		if portErr != nil {
			return portErr
		}
		defer func() { err = errors.Join(err, port.close()) }()
		cmd.Args = append(cmd.Args, "-serial", "file:"+inherit(port.pipe))
	}
	// An interrupt is for the lab to handle, and qemu never outlives the lab.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Pdeathsig: syscall.SIGKILL}
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("qemu: %w\n%s", err, output)
	}
	return nil
}
