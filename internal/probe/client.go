package probe

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
)

// DefaultTimeout allows for a cold card: without persistence mode each open initializes it, which takes seconds.
const DefaultTimeout = 30 * time.Second

// Client runs the probe against one host. It is safe for concurrent use.
type Client struct {
	// Command is the program and its first arguments.
	Command []string
	// Files are inherited by the program as descriptors 3 and up.
	Files []*os.File
	// Root is where the host's / is mounted.
	Root    string
	Timeout time.Duration

	mu    sync.Mutex
	place Place
	// hung holds the questions that timed out, and whether a process is still busy with one. Such a question
	// fails at once and is retried in the background, so it delays nobody and has at most one process.
	hung map[string]bool
}

// Place says where the driver is. With nothing set, it is looked for everywhere on the host.
type Place struct {
	// Dir holds a host driver's libraries.
	Dir string
	// Root holds a driver of ours, laid out as a file system of its own.
	Root string
	// Persist keeps each card initialized between users, for a driver that has no daemon to do so.
	Persist bool
}

func (p Place) flags() []string {
	switch {
	case p.Root != "":
		return []string{"-driver-root", p.Root, fmt.Sprint("-persist=", p.Persist)}
	case p.Dir != "":
		return []string{"-driver-dir", p.Dir}
	}
	return nil
}

// UseDriverIn applies to the questions that follow.
func (c *Client) UseDriverIn(place Place) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.place = place
}

// Driver asks about the driver as a whole.
func (c *Client) Driver(ctx context.Context) (*Driver, error) {
	return ask[Driver](ctx, c, v1alpha1.ReasonDriverUnresponsive, CommandDriver)
}

// GPU asks about one card.
func (c *Client) GPU(ctx context.Context, pciAddress string) (*GPU, error) {
	return ask[GPU](ctx, c, v1alpha1.ReasonGPUUnresponsive, CommandGPU, pciAddress)
}

// CheckCUDA makes a context on one card, allocates memory, sets it and copies it back.
func (c *Client) CheckCUDA(ctx context.Context, uuid string) error {
	_, err := ask[struct{}](ctx, c, v1alpha1.ReasonGPUUnresponsive, CommandCUDA, uuid)
	return err
}

var errHung = errors.New("the driver did not answer")

func ask[T any](ctx context.Context, c *Client, hung v1alpha1.Reason, args ...string) (*T, error) {
	output, err := c.runUnlessHung(ctx, args)
	if errors.Is(err, errHung) {
		return nil, Fail(hung, "The driver did not answer within %s", c.Timeout)
	}
	if err != nil {
		return nil, err
	}
	var answer Answer[T]
	if err := json.Unmarshal(output, &answer); err != nil {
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

func (c *Client) runUnlessHung(ctx context.Context, args []string) ([]byte, error) {
	question := strings.Join(args, " ")
	c.mu.Lock()
	// A hang under one driver of ours says nothing about the next.
	question += c.place.Root
	args = append(c.place.flags(), args...)
	busy, hung := c.hung[question]
	if hung && !busy {
		c.hung[question] = true
		go func() {
			if _, err := c.run(ctx, question, args); !errors.Is(err, errHung) {
				c.mu.Lock()
				defer c.mu.Unlock()
				delete(c.hung, question)
			}
		}()
	}
	c.mu.Unlock()
	if hung {
		return nil, errHung
	}
	return c.run(ctx, question, args)
}

func (c *Client) markHung(question string, busy bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.hung == nil {
		c.hung = map[string]bool{}
	}
	c.hung[question] = busy
}

func (c *Client) run(ctx context.Context, question string, args []string) ([]byte, error) {
	var stdout, stderr bytes.Buffer
	cmd := exec.CommandContext(ctx, c.Command[0], slices.Concat(c.Command[1:], []string{"-root", c.Root}, args)...)
	cmd.Env = []string{} // CUDA_VISIBLE_DEVICES and the loader's variables must not change the answer
	cmd.ExtraFiles = c.Files
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Start(); err != nil {
		return nil, fmt.Errorf("starting the probe: %w", err)
	}
	exited := make(chan error, 1)
	go func() { exited <- cmd.Wait() }()

	select {
	case err := <-exited:
		if err != nil {
			firstLine, _, _ := bytes.Cut(stderr.Bytes(), []byte("\n"))
			return nil, fmt.Errorf("the probe crashed (%w): %s", err, firstLine)
		}
		return stdout.Bytes(), nil
	case <-ctx.Done():
		return nil, ctx.Err()
	case <-time.After(c.Timeout):
		// A process inside the driver may never die, so nobody waits for it.
		_ = cmd.Process.Kill()
		c.markHung(question, true)
		go func() {
			slog.Debug("a probe that hung has ended", "question", question, "err", <-exited)
			c.markHung(question, false)
		}()
		return nil, errHung
	}
}
