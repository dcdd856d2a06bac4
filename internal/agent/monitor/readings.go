package monitor

import (
	"cmp"
	"sync"
	"time"

	"github.com/gpuwright/gpuwright/internal/agent/health"
	"github.com/gpuwright/gpuwright/internal/node/probe"
)

const (
	// A watched card that has missed two readings is no longer taken to be watched.
	watchedAge = 3 * probe.Period
	// maxAge allows for the cards that only the agent's passes read.
	maxAge = 90 * time.Second
)

// Readings holds the latest of each card, by PCI address.
type Readings struct {
	mu    sync.Mutex
	cards map[string]Latest
}

// Latest is a card's reading, which nobody changes, and its last XID.
type Latest struct {
	*probe.Reading
	XID int32
	// NVLinkBytesPerSecond is the traffic between the last two readings, or nil.
	NVLinkBytesPerSecond *float64

	at      time.Time
	watched bool
}

func (r *Readings) edit(pciAddress string, change func(*Latest)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.cards == nil {
		r.cards = map[string]Latest{}
	}
	latest := r.cards[pciAddress]
	change(&latest)
	r.cards[pciAddress] = latest
}

func (l *Latest) replace(reading *probe.Reading, watched bool) {
	before, known := cmp.Or(l.Reading, &probe.Reading{}).Values[probe.NVLinkKiB]
	after, stillKnown := cmp.Or(reading, &probe.Reading{}).Values[probe.NVLinkKiB]
	now := time.Now()
	// The counter starts again with a reset.
	if l.NVLinkBytesPerSecond = nil; known && stillKnown && after >= before && now.After(l.at) {
		l.NVLinkBytesPerSecond = new((after - before) * 1024 / now.Sub(l.at).Seconds())
	}
	l.Reading, l.at, l.watched = reading, now, watched
}

func (r *Readings) keep(notice probe.Notice) {
	r.edit(notice.PCIAddress, func(latest *Latest) {
		switch notice.XID {
		case 0:
			latest.replace(notice.Reading, true)
		case health.XIDRecoveryChanged:
		default:
			latest.XID = notice.XID
		}
	})
}

// Record keeps a reading from a pass, or nil for a card that gave none.
func (r *Readings) Record(pciAddress string, reading *probe.Reading) {
	r.edit(pciAddress, func(latest *Latest) { latest.replace(reading, false) })
}

// Of returns what is known of a card. Its reading is nil if there is none, or that is old.
func (r *Readings) Of(pciAddress string) Latest {
	r.mu.Lock()
	defer r.mu.Unlock()
	latest := r.cards[pciAddress]
	if age := time.Since(latest.at); age > maxAge || latest.watched && age > watchedAge {
		latest.Reading = nil
	}
	return latest
}

// Watched reports whether the reading is a current one from the watch.
func (l Latest) Watched() bool { return l.Reading != nil && l.watched }

// After reports whether the reading came after a time.
func (l Latest) After(then time.Time) bool { return l.at.After(then) }
