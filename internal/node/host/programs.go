package host

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"
)

var programDirs = []string{"/usr/sbin", "/sbin", "/usr/bin", "/bin", "/usr/local/sbin", "/usr/local/bin"}

// LookPath finds one of the host's programs.
func (r Root) LookPath(name string) (string, error) {
	for _, dir := range programDirs {
		if path := filepath.Join(dir, name); r.Exists(path) {
			return path, nil
		}
	}
	return "", fmt.Errorf("the host has no %s in %s", name, strings.Join(programDirs, ", "))
}

// HasProgram reports whether LookPath finds a program.
func (r Root) HasProgram(name string) bool {
	_, err := r.LookPath(name)
	return err == nil
}

// Command is one of the host's programs, with its arguments from the name on.
type Command struct {
	Path string
	Args []string
	// SearchPath is as PATH=/bin, and the usual directories if left out.
	SearchPath string
}

// Run runs one of the host's programs inside the root.
func (r Root) Run(ctx context.Context, name string, args ...string) error {
	_, err := r.Ask(ctx, name, args...)
	return err
}

// Ask is Run for a program whose output is wanted.
func (r Root) Ask(ctx context.Context, name string, args ...string) (string, error) {
	path, err := r.LookPath(name)
	if err != nil {
		return "", err
	}
	return r.Output(ctx, Command{Path: path, Args: append([]string{path}, args...)})
}

// Output runs a command inside the root. An error has its standard error, and never its output.
func (r Root) Output(ctx context.Context, command Command) (output string, err error) {
	cmd := exec.CommandContext(ctx, command.Path)
	cmd.Args, cmd.Dir = command.Args, "/"
	cmd.Env = []string{cmp.Or(command.SearchPath, "PATH="+strings.Join(programDirs, ":"))}
	cmd.SysProcAttr = &syscall.SysProcAttr{Chroot: string(r)}
	cmd.WaitDelay = 10 * time.Second // a success counts as a failure if its output is not read by then
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	result := make(chan error, 1)
	go func() { result <- cmd.Run() }()
	select {
	case err = <-result:
		if output = strings.TrimSpace(stdout.String()); err != nil {
			err = fmt.Errorf("%w: %s", err, &stderr)
		}
	case <-ctx.Done(): // a program that is stuck in the kernel cannot be killed
		err = ctx.Err()
	}
	if err != nil {
		return "", fmt.Errorf("%s %s: %w", filepath.Base(command.Args[0]), strings.Join(command.Args[1:], " "), err)
	}
	return output, nil
}

// RebootCommand returns the host's command for an orderly reboot, or nil where it has none, as on Talos.
func (r Root) RebootCommand() []string {
	for _, command := range [][]string{{"systemctl", "reboot"}, {"reboot"}} {
		if r.HasProgram(command[0]) {
			return command
		}
	}
	return nil
}

// Reboot runs that command, and returns before the reboot has happened.
func (r Root) Reboot(ctx context.Context) error {
	command := r.RebootCommand()
	if command == nil {
		return errors.New("the host has neither systemctl nor reboot")
	}
	return r.Run(ctx, command[0], command[1:]...)
}

// Program returns the file that a process was started from, or its successor after an upgrade.
func (r Root) Program(pid int) string {
	target, _ := os.Readlink(r.proc(pid, "exe"))
	return strings.TrimSuffix(target, " (deleted)")
}
