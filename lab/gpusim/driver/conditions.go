package driver

import (
	"fmt"
	"slices"
	"time"
)

// ComputeMode has the values of nvmlComputeMode_t.
type ComputeMode int

// The compute modes that current drivers support.
const (
	ComputeDefault    ComputeMode = 0
	ComputeProhibited ComputeMode = 2
	ComputeExclusive  ComputeMode = 3
)

var computeModeNames = map[ComputeMode]string{ComputeDefault: "default", ComputeProhibited: "prohibited", ComputeExclusive: "exclusive"}

// String returns the name that [ParseComputeMode] reads.
func (m ComputeMode) String() string { return computeModeNames[m] }

// ParseComputeMode reads "default", "exclusive" or "prohibited".
func ParseComputeMode(text string) (ComputeMode, error) {
	for mode, name := range computeModeNames {
		if name == text {
			return mode, nil
		}
	}
	return 0, fmt.Errorf("unknown compute mode %q: choose default, exclusive or prohibited", text)
}

// Conditions is what a test has done to a GPU. The zero value is a healthy card.
type Conditions struct {
	Lost        bool
	Hung        bool
	Delay       time.Duration
	OutOfMemory bool
	Corrupt     bool
	ComputeMode ComputeMode
}

func (c Conditions) faults() []string {
	var names []string
	for name, active := range map[string]bool{"lost": c.Lost, "hang": c.Hung, "slow": c.Delay > 0, "oom": c.OutOfMemory, "corrupt": c.Corrupt} {
		if active {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names
}

// Inject changes the conditions of the GPU at an index in PCI address order.
func (d *Driver) Inject(index int, change func(*Conditions)) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := d.checkIndex(index); err != nil {
		return err
	}
	g := d.gpus[index]
	change(&g.conditions)
	close(g.changed)
	g.changed = make(chan struct{})
	return nil
}

// reach starts every call that touches a card: it sits out a hang or a delay,
// fails if the card is lost, and otherwise leaves the session holding it open.
// It releases d.mu while it waits.
func (d *Driver) reach(s *session, g *gpu) error {
	start := time.Now()
	for !g.conditions.Lost && d.state.Drives(g.index) {
		var delayOver <-chan time.Time
		if !g.conditions.Hung {
			remaining := g.conditions.Delay - time.Since(start)
			if remaining <= 0 {
				s.attached[g] = true
				return nil
			}
			delayOver = time.After(remaining)
		}
		changed := g.changed
		g.blockedCalls++
		d.mu.Unlock()
		select {
		case <-changed:
		case <-delayOver:
		case <-s.closed:
		}
		d.mu.Lock()
		g.blockedCalls--
		if d.sessions[s.id] == nil {
			return errInvalid
		}
	}
	return errLost
}
