package probe

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/model/mig"
)

const (
	// DefaultTimeout allows for a cold card: without persistence mode each open initializes it, which takes seconds.
	DefaultTimeout = 30 * time.Second
	// DefaultLead allows for a driver that initializes the cards one after another.
	DefaultLead = 5 * time.Second

	disruptTimeout = 2 * time.Minute
	// exitPatience is how long a killed process is given to let go of its card.
	exitPatience = 2 * time.Second
)

// Client runs the probe against one host. It is safe for concurrent use.
type Client struct {
	// Command is the program and its first arguments.
	Command []string
	// Files are inherited by the program as descriptors 3 and up.
	Files []*os.File
	// Root is where the host's / is mounted.
	Root    string
	Timeout time.Duration
	// Lead, if set, is how long a card is waited for after the latest answer of another.
	Lead time.Duration

	mu    sync.Mutex
	place Place
	// overdue holds the questions that nobody waits for any more. Such a question fails at once
	// and is retried in the background, so it delays nobody and has at most one process.
	overdue map[string]*run
	waiting map[*run]bool
	// slow holds the questions that have been answered late. They are waited for, or such a card would never be used.
	slow map[string]bool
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
// The other cards are masked, so that none of them can hang the check. But the mask must never be what condemns a card,
// so a failure under it is tried again without. That takes a new process, since a failed cuInit stays failed.
func (c *Client) CheckCUDA(ctx context.Context, uuid, pciAddress string) error {
	masked := c.CheckCUDAMasked(ctx, uuid, pciAddress)
	if failure, known := errors.AsType[*Failure](masked); !known || !failure.Masked {
		return masked
	}
	unmasked := c.CheckCUDAUnmasked(ctx, uuid)
	// Any card can hang the second try, so that is no reason to take this one for hung, and reset it.
	if failure, known := errors.AsType[*Failure](unmasked); known && failure.Reason == v1alpha1.ReasonGPUUnresponsive {
		return Fail(v1alpha1.ReasonCUDACheckFailed, "With the other GPUs masked, %v. Without the mask, the driver did not answer within %s", masked, c.Timeout)
	}
	return unmasked
}

// CheckCUDAUnmasked is the second try of CheckCUDA.
func (c *Client) CheckCUDAUnmasked(ctx context.Context, uuid string) error {
	_, err := ask[struct{}](ctx, c, v1alpha1.ReasonGPUUnresponsive, CommandCUDA, uuid)
	return err
}

// CheckCUDAMasked is the first try of CheckCUDA. It masks every card but the one at pciAddress.
func (c *Client) CheckCUDAMasked(ctx context.Context, uuid, pciAddress string) error {
	_, err := ask[struct{}](ctx, c, v1alpha1.ReasonGPUUnresponsive, CommandCUDA, uuid, pciAddress)
	return err
}

// Reset resets one card with the driver's nvidia-smi. No process may have the card open, so our own are ended first.
func (c *Client) Reset(ctx context.Context, pciAddress, smi string) error {
	return c.disrupt(ctx, CommandReset, pciAddress, smi)
}

// Split gives a card a MIG layout, and destroys the one that it has. That too takes a card that nobody has open.
func (c *Client) Split(ctx context.Context, pciAddress string, split Split) error {
	return c.disrupt(ctx, CommandMIG, pciAddress, encode(split))
}

// SetInstances gives a card that has MIG on exactly these instances. Those that it has already are not disturbed.
func (c *Client) SetInstances(ctx context.Context, pciAddress string, instances []mig.Instance) error {
	_, err := change[struct{}](ctx, c, c.Timeout, CommandInstances, pciAddress, encode(instances))
	return err
}

// SetTimeSlice sets how long a program keeps a card at each turn: 0 for the default, and 1 to 3 for short to long.
func (c *Client) SetTimeSlice(ctx context.Context, pciAddress, smi string, interval int) error {
	_, err := change[struct{}](ctx, c, c.Timeout, CommandTimeSlice, pciAddress, smi, fmt.Sprint(interval))
	return err
}

// EndPersistence has the persistence daemon close a card.
func (c *Client) EndPersistence(ctx context.Context, pciAddress string) error {
	_, err := change[struct{}](ctx, c, c.Timeout, CommandRelease, pciAddress)
	return err
}

// LimitPower sets a card's power limit.
func (c *Client) LimitPower(ctx context.Context, pciAddress string, milliwatts uint32) error {
	_, err := ask[struct{}](ctx, c, v1alpha1.ReasonGPUUnresponsive, CommandPower, pciAddress, fmt.Sprint(milliwatts))
	return err
}

// LimitMemory has the driver limit what a cgroup may take of a card's memory. The limit ends with the cgroup.
func (c *Client) LimitMemory(ctx context.Context, pciAddress, cgroupDir string, mib int64) error {
	_, err := ask[struct{}](ctx, c, v1alpha1.ReasonGPUUnresponsive, CommandLimit, pciAddress, cgroupDir, fmt.Sprint(mib))
	return err
}

func (c *Client) disrupt(ctx context.Context, command, pciAddress, argument string) error {
	c.mu.Lock()
	question := c.question(CommandGPU, pciAddress)
	stuck := c.overdue[question]
	delete(c.overdue, question)
	c.mu.Unlock()
	if stuck != nil {
		stuck.kill()
		await(stuck.exited)
	}
	_, err := change[struct{}](ctx, c, disruptTimeout, command, pciAddress, argument)
	return err
}

// ErrUnfinished is the error of a change that has been given up.
var ErrUnfinished = errors.New("the driver did not finish")

// change is ask for a command with effects, which is never left to go on, or tried again, in the background.
func change[T any](ctx context.Context, c *Client, timeout time.Duration, args ...string) (*T, error) {
	c.mu.Lock()
	args = append(c.place.flags(), args...)
	c.mu.Unlock()
	r := c.start(ctx, args, timeout)
	select {
	case <-r.exited:
	case <-r.timedOut:
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if closed(r.timedOut) {
		return nil, fmt.Errorf("%w within %s", ErrUnfinished, timeout)
	}
	return decode[T](r)
}

// NoteHang keeps the next question about a card, which is known to hang, from being waited for.
func (c *Client) NoteHang(pciAddress string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if question := c.question(CommandGPU, pciAddress); c.overdue[question] == nil {
		over := make(chan struct{})
		close(over)
		c.setOverdue(question, &run{exited: over, timedOut: over, kill: func() {}})
	}
}

// question includes the driver's root, as a hang under one driver of ours says nothing about the next.
func (c *Client) question(args ...string) string { return strings.Join(args, " ") + c.place.Root }

func (c *Client) setOverdue(question string, r *run) {
	if c.overdue == nil {
		c.overdue = map[string]*run{}
	}
	c.overdue[question] = r
}

func ask[T any](ctx context.Context, c *Client, hung v1alpha1.Reason, args ...string) (*T, error) {
	r, question, overdue := c.begin(ctx, args)
	if !overdue {
		c.wait(ctx, r, question)
	}
	switch {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case closed(r.timedOut) || r.hungBefore:
		return nil, Fail(hung, "The driver did not answer within %s", c.Timeout)
	case !closed(r.exited):
		return nil, Fail(v1alpha1.ReasonWaitingForGPU, "Waiting for the card to answer")
	}
	return decode[T](r)
}

// begin starts a process, unless the question still has one.
func (c *Client) begin(ctx context.Context, args []string) (r *run, question string, overdue bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	question = c.question(args...)
	earlier := c.overdue[question]
	if earlier != nil && !closed(earlier.exited) {
		return earlier, question, true
	}
	r = c.start(ctx, append(c.place.flags(), args...), c.Timeout)
	if c.waiting == nil {
		c.waiting, c.slow = map[*run]bool{}, map[string]bool{}
	}
	if r.hungBefore = earlier != nil && closed(earlier.timedOut); earlier != nil {
		c.slow[question] = !r.hungBefore && !earlier.hungBefore
	}
	if r.hungBefore {
		c.setOverdue(question, r)
		return r, question, true
	}
	delete(c.overdue, question)
	r.command, r.patient = args[0], c.slow[question]
	c.waiting[r] = true
	return r, question, false
}

// wait returns when the process has ended, or is not worth waiting for. One inside the driver may never die.
func (c *Client) wait(ctx context.Context, r *run, question string) {
	var leftBehind <-chan time.Time
	for waiting := true; waiting; {
		waiting = false
		select {
		case <-r.overtaken:
			leftBehind, waiting = time.After(c.Lead), true
		case <-r.exited:
		case <-r.timedOut:
		case <-leftBehind:
		case <-ctx.Done():
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	if delete(c.waiting, r); closed(r.timedOut) || !closed(r.exited) {
		c.setOverdue(question, r)
		return
	}
	for other := range c.waiting {
		if other.command == r.command && c.Lead > 0 && !other.patient && len(other.overtaken) == 0 {
			other.overtaken <- struct{}{}
		}
	}
}
