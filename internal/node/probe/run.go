package probe

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"syscall"
	"time"
)

// run is one process that is to give an Answer.
type run struct {
	command string
	// hungBefore is true if the last process with this question timed out.
	hungBefore bool
	// patient is true if it is waited for, however much sooner other cards answer.
	patient bool
	// overtaken has a note when another card has answered the same command.
	overtaken        chan struct{}
	exited, timedOut chan struct{}
	kill             func()

	// These are set once it has exited.
	output []byte
	err    error
}

func (c *Client) command(ctx context.Context, args []string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, c.Command[0], slices.Concat(c.Command[1:], []string{"-root", c.Root}, args)...)
	cmd.Env = []string{} // CUDA_VISIBLE_DEVICES and the loader's variables must not change the answer
	cmd.ExtraFiles = c.Files
	return cmd
}

func (c *Client) start(ctx context.Context, args []string, timeout time.Duration) *run {
	ctx, kill := context.WithCancel(ctx)
	r := &run{overtaken: make(chan struct{}, 1), exited: make(chan struct{}), timedOut: make(chan struct{}), kill: kill}
	deadline := time.AfterFunc(timeout, func() {
		close(r.timedOut)
		kill()
	})
	go func() {
		defer close(r.exited)
		defer kill()
		defer deadline.Stop()
		// A kill from outside, such as the kernel's when memory is short, says nothing of the card or the driver.
		if r.output, r.err = c.output(ctx, args); wasKilled(r.err) && ctx.Err() == nil {
			r.output, r.err = c.output(ctx, args)
		}
	}()
	return r
}

func (c *Client) output(ctx context.Context, args []string) ([]byte, error) {
	var stderr bytes.Buffer
	cmd := c.command(ctx, args)
	cmd.Stderr = &stderr
	output, err := cmd.Output()
	if err != nil {
		return nil, crash(err, &stderr)
	}
	return output, nil
}

func wasKilled(err error) bool {
	exit, started := errors.AsType[*exec.ExitError](err)
	if !started {
		return false
	}
	status, _ := exit.Sys().(syscall.WaitStatus)
	return status.Signal() == syscall.SIGKILL
}

func crash(err error, stderr *bytes.Buffer) error {
	if _, started := errors.AsType[*exec.ExitError](err); !started {
		return fmt.Errorf("starting the probe: %w", err)
	}
	firstLine, _, _ := bytes.Cut(stderr.Bytes(), []byte("\n"))
	return fmt.Errorf("the probe crashed (%w): %s", err, firstLine)
}

func encode(argument any) string {
	encoded, _ := json.Marshal(argument) // of plain data, which cannot fail
	return string(encoded)
}

func decode[T any](r *run) (*T, error) {
	if r.err != nil {
		return nil, r.err
	}
	var answer Answer[T]
	if err := json.Unmarshal(r.output, &answer); err != nil {
		return nil, fmt.Errorf("reading the probe's answer: %w", err)
	}
	if answer.Failure != nil {
		return nil, answer.Failure
	}
	if answer.Result == nil {
		return nil, errors.New("the probe's answer is empty")
	}
	return answer.Result, nil
}

func closed(channel <-chan struct{}) bool {
	select {
	case <-channel:
		return true
	default:
		return false
	}
}

// await gives a killed process a moment to go.
func await(exited <-chan struct{}) {
	select {
	case <-exited:
	case <-time.After(exitPatience):
	}
}
