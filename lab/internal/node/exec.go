package node

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/gpuwright/gpuwright/lab/internal/proc"
)

// Exec runs a command in the node with the caller's streams and signals, and returns its exit code as a shell would.
func (n Node) Exec(ctx context.Context, args []string) (int, error) {
	signals := make(chan os.Signal, 8)
	signal.Notify(signals, syscall.SIGHUP, syscall.SIGINT, syscall.SIGQUIT, syscall.SIGTERM, syscall.SIGUSR1, syscall.SIGUSR2)
	defer signal.Stop(signals)

	// What a signal means is for the command to decide.
	cmd := n.command(context.WithoutCancel(ctx), args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = os.Stdin, os.Stdout, os.Stderr
	if err := n.within(cmd.Start); err != nil {
		return 0, err
	}
	done := make(chan error)
	go func() { done <- cmd.Wait() }()
	for {
		select {
		case received := <-signals:
			_ = cmd.Process.Signal(received) // It fails only if the command has just ended.
		case err := <-done:
			if cmd.ProcessState == nil {
				return 0, err
			}
			if status, ok := cmd.ProcessState.Sys().(syscall.WaitStatus); ok && status.Signaled() {
				return 128 + int(status.Signal()), nil
			}
			return cmd.ProcessState.ExitCode(), nil
		}
	}
}

// Journal returns the end of the node's journal under a heading, for an error message.
func (n Node) Journal(ctx context.Context) string {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	var output []byte
	if err := n.within(func() (err error) {
		output, err = n.command(ctx, "journalctl", "--boot", "--lines=30", "--no-pager").CombinedOutput()
		return err
	}); err != nil {
		return ""
	}
	return fmt.Sprintf("\n--- end of the journal of %s\n%s", n.Spec.Name, output)
}

func (n Node) within(do func() error) error {
	uptime, err := n.Uptime()
	if err != nil {
		return err
	}
	return uptime.Init.Within(proc.Machine, do)
}

func (n Node) command(ctx context.Context, args ...string) *exec.Cmd {
	// env looks the program up on the node's PATH, where exec.Command would use the host's.
	cmd := exec.CommandContext(ctx, "/usr/bin/env", append([]string{"--"}, args...)...)
	driver := n.layout().driver
	search := []string{proc.SystemPath, toolsMount, shellDir}
	if driver.BinDir != "" {
		search = append(search, "/"+driver.BinDir)
	}
	cmd.Env = []string{strings.Join(search, ":"), "HOME=/root"}
	if driver.Uncached { // Or nvidia-smi would not find NVML.
		cmd.Env = append(cmd.Env, "LD_LIBRARY_PATH=/"+driver.LibDir)
	}
	if term := os.Getenv("TERM"); term != "" {
		cmd.Env = append(cmd.Env, "TERM="+term)
	}
	return cmd
}
