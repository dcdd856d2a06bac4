package maintenance

import (
	"context"
	"reflect"
	"sync"

	"k8s.io/client-go/util/workqueue"
	ctrl "sigs.k8s.io/controller-runtime"

	"github.com/gpuwright/gpuwright/internal/model/budget"
)

// Queue passes each waiting node's place from the reconciler that sees all nodes to the one that writes a node's status.
// It is a source of events for the latter.
type Queue struct {
	mu sync.Mutex
	// places is nil until the first decision.
	places map[string]budget.Place
	events workqueue.TypedRateLimitingInterface[ctrl.Request]
}

// Start implements source.Source.
func (q *Queue) Start(_ context.Context, events workqueue.TypedRateLimitingInterface[ctrl.Request]) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.events = events
	return nil
}

// Place returns a node's place. It is not known until this controller has looked at all nodes.
func (q *Queue) Place(node string) (place budget.Place, known bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.places[node], q.places != nil
}

func (q *Queue) publish(places map[string]budget.Place) {
	q.mu.Lock()
	defer q.mu.Unlock()
	before := q.places
	if q.places = places; q.events == nil {
		return // every node is reconciled when the events start
	}
	for _, names := range []map[string]budget.Place{before, places} {
		for name := range names {
			was, had := before[name]
			if is, has := places[name]; had != has || !reflect.DeepEqual(was, is) {
				var request ctrl.Request
				request.Name = name
				q.events.Add(request)
			}
		}
	}
}
