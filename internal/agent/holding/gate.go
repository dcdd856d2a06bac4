package holding

import (
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/base/text"
	"github.com/gpuwright/gpuwright/internal/model/findings"
)

// lag is more than the kubelet takes to record what it has been granted.
const lag = 5 * time.Second

// Gate is what every grant of a device goes through. It is safe for concurrent use.
type Gate struct {
	Now func() time.Time

	mu sync.Mutex
	// open has the units that may be granted.
	open   []v1alpha1.Unit
	grants []grant
}

type grant struct {
	Holding
	at time.Time
}

// Grant refuses devices that are no longer offered, which the kubelet or the scheduler may not have heard yet.
func (g *Gate) Grant(resource string, ids []string) error {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, id := range ids {
		if !(Holding{Resource: resource, ID: id}).countedBy(g.open) {
			return fmt.Errorf("%s is no longer offered through %s; `kubectl get gpunodes` says why. Delete the pod so that it is allocated again", id, resource)
		}
	}
	for _, id := range ids {
		g.grants = append(g.grants, grant{Holding{Resource: resource, ID: id}, g.Now()})
	}
	return nil
}

// Complete adds to what was found at a time the grants that may have been missed.
func (g *Gate) Complete(found Holdings, at time.Time) Holdings {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.complete(found, at)
}

func (g *Gate) complete(found Holdings, at time.Time) Holdings {
	g.grants = slices.DeleteFunc(g.grants, func(one grant) bool { return one.at.Before(at.Add(-lag)) })
	found = slices.Clone(found)
	for _, one := range g.grants {
		found = append(found, one.Holding)
	}
	return found
}

// Open withholds each card that somebody has under another name, and from then on grants the report's healthy cards alone.
func (g *Gate) Open(report *v1alpha1.Report, found Holdings, at time.Time) {
	g.mu.Lock()
	defer g.mu.Unlock()
	held := g.complete(found, at)
	g.open = nil
	for i := range report.GPUs {
		gpu := &report.GPUs[i]
		if gpu.State != v1alpha1.GPUHealthy {
			continue
		}
		units := gpu.Units(report.DRA != nil)
		if uncounted := slices.DeleteFunc(held.Of(gpu), func(one Holding) bool { return one.countedBy(units) }); len(uncounted) > 0 {
			gpu.State, gpu.Problem = v1alpha1.GPUWithheld, whyWithheld(uncounted)
			continue
		}
		g.open = append(g.open, units...)
	}
}

func whyWithheld(uncounted Holdings) *v1alpha1.Finding {
	switch first, pods := uncounted[0], text.Some(uncounted.Names()); {
	case first == Unknown:
		return findings.New(v1alpha1.ReasonWaitingForPods, "A pod may have it: the kubelet does not answer, and its checkpoint cannot be read")
	case first.Anywhere:
		return findings.New(v1alpha1.ReasonWaitingForPods, "It may be the device %s of %s, and is offered once these have gone: %s", first.ID, first.Resource, pods)
	default:
		return findings.New(v1alpha1.ReasonWaitingForPods, "It is held as it was offered before, through %s, and is offered anew once these have gone: %s", first.Resource, pods)
	}
}
