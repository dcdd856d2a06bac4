package agent

import (
	"time"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
)

// testOrder is about the latest order of a test. That decides once which cards are free, so it must not count a pod that has just ended.
type testOrder struct {
	id string
	// grantsSettled is when the grants from before the order stop counting as holdings by themselves.
	grantsSettled time.Time
}

// testAwaitsGrants reports whether the loop has to keep its old spec for a few seconds more.
func (a *Agent) testAwaitsGrants(order *v1alpha1.TestOrder) bool {
	if !a.tests.IsNew(order) {
		return false
	}
	if a.testOrder.id != order.ID {
		wait := a.gate.Settling()
		a.testOrder.id, a.testOrder.grantsSettled = order.ID, time.Now().Add(wait)
		time.AfterFunc(wait, a.requestPass)
	}
	return time.Now().Before(a.testOrder.grantsSettled)
}
