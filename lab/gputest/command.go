package gputest

import (
	"bytes"
	"context"
	"fmt"
	"os/exec"
	"strings"

	"github.com/gpuwright/gpuwright/internal/node/probe"
)

// output runs a program and returns its standard output, also if it fails.
// It does not wait for one that has been killed, since a process inside the driver may never die.
func output(ctx context.Context, cmd *exec.Cmd) (string, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, probe.DefaultTimeout, fmt.Errorf("no answer within %s", probe.DefaultTimeout))
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Start(); err != nil {
		return "", err
	}
	exited := make(chan error, 1)
	go func() { exited <- cmd.Wait() }()
	select {
	case err := <-exited:
		if err != nil {
			// nvidia-smi prints its errors on the standard output.
			err = fmt.Errorf("%w: %s", err, strings.TrimSpace(stderr.String()+stdout.String()))
		}
		return stdout.String(), err
	case <-ctx.Done():
		_ = cmd.Process.Kill()
		return "", context.Cause(ctx)
	}
}
