// Package gate is what every grant of a device goes through, by device plugin or by DRA.
package gate

import (
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/model/facts"
)

// lag is more than the kubelet takes to record what it has been granted.
const lag = 5 * time.Second

// Gate grants the units that the latest plan offers, and remembers those that the kubelet has yet to record. It is safe for concurrent use.
type Gate struct {
	Now func() time.Time

	mu sync.Mutex
	// open has the units that may be granted.
	open   []v1alpha1.Unit
	grants []grant
}

type grant struct {
	facts.Holding
	at time.Time
}

// Grant refuses devices that are no longer offered, which the kubelet or the scheduler may not have heard yet.
func (g *Gate) Grant(resource string, ids []string) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, id := range ids {
		if !(facts.Holding{Resource: resource, ID: id}).CountedBy(g.open) {
			return fmt.Errorf("%s is no longer offered through %s; `kubectl get gpunodes` says why. Delete the pod so that it is allocated again", id, resource)
		}
	}
	for _, id := range ids {
		g.grants = append(g.grants, grant{facts.Holding{Resource: resource, ID: id}, g.Now()})
	}
	return nil
}

// Settling returns how long the latest grant still counts as a holding, whether or not its pod has ended.
func (g *Gate) Settling() time.Duration {
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(g.grants) == 0 {
		return 0
	}
	return max(g.grants[len(g.grants)-1].at.Add(lag).Sub(g.Now()), 0)
}

// Complete adds to what was found at a time the grants that may have been missed.
func (g *Gate) Complete(found facts.Holdings, at time.Time) facts.Holdings {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.complete(found, at)
}

func (g *Gate) complete(found facts.Holdings, at time.Time) facts.Holdings {
	g.grants = slices.DeleteFunc(g.grants, func(one grant) bool { return one.at.Before(at.Add(-lag)) })
	found = slices.Clone(found)
	for _, one := range g.grants {
		found = append(found, one.Holding)
	}
	return found
}

// Open replaces the units that may be granted. No grant is made while decide, which is given all holdings, chooses them.
func (g *Gate) Open(found facts.Holdings, at time.Time, decide func(facts.Holdings) []v1alpha1.Unit) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.open = decide(g.complete(found, at))
}
