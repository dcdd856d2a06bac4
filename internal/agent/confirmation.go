package agent

import (
	"context"
	"time"

	"github.com/gpuwright/gpuwright/internal/model/readiness"
)

const (
	confirmationPoll     = time.Second / 10
	confirmationTimeout  = time.Second
	confirmationPatience = 10 * time.Second
	// kubeletWriteLag is what the kubelet is given to finish a write of the Node that it began with the old counts.
	// Within the pause the controller writes over those. After it, the scheduler would give them out.
	kubeletWriteLag = 2 * time.Second
)

// confirmation is the wait for the kubelet at the end of a pause.
type confirmation struct {
	pauseID string
	began   time.Time
	retry   *time.Timer
	// sent is what the kubelet was last told.
	sent readiness.Counts
	// shrunk is true from a fall in some count until kubeletWriteLag after agreedAt, when the kubelet was first seen to have that count.
	shrunk   bool
	agreedAt time.Time
}

func (c *confirmation) record(sent readiness.Counts) {
	for name, was := range c.sent {
		if sent[name] < was {
			c.shrunk, c.agreedAt = true, time.Time{}
		}
	}
	c.sent = sent
}

// oldCountMayLand is asked while the kubelet agrees with what it was sent.
func (c *confirmation) oldCountMayLand() bool {
	if c.agreedAt.IsZero() {
		c.agreedAt = time.Now()
	}
	c.shrunk = c.shrunk && time.Since(c.agreedAt) < kubeletWriteLag
	return c.shrunk
}

// kubeletConfirms reports whether the kubelet has taken in the lists that it was sent. On a busy node the next pod could otherwise reach it first,
// or it could write to the Node a count that has since fallen.
// A kubelet that cannot say, or never agrees, holds no pause up for long. It needs the lock for showing.
func (a *Agent) kubeletConfirms(pauseID string, sent readiness.Counts) bool {
	c := &a.confirming
	c.record(sent)
	if request := a.link.status().PauseRequest; request == nil || request.ID != pauseID || len(sent) == 0 {
		return true
	}
	if c.pauseID != pauseID {
		c.pauseID, c.began = pauseID, time.Now()
	}
	if !a.kubeletLags(sent) && !c.oldCountMayLand() || time.Since(c.began) > confirmationPatience {
		return true
	}
	if c.retry != nil {
		c.retry.Stop()
	}
	c.retry = time.AfterFunc(confirmationPoll, a.show)
	return false
}

// kubeletLags is false for a kubelet that refuses the question, and true for one that is too busy to answer it.
func (a *Agent) kubeletLags(sent readiness.Counts) bool {
	ctx, cancel := context.WithTimeout(context.Background(), confirmationTimeout)
	defer cancel()
	healthy, err := a.kubelet.Load().OfferedGPUs(ctx)
	if err != nil {
		return ctx.Err() != nil
	}
	has := readiness.Counts{}
	for _, device := range healthy {
		has[device.Resource]++
	}
	for name, count := range sent {
		if has[name] != count {
			return true
		}
	}
	return false
}
