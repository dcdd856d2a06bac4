package apiclient

import (
	"cmp"
	"net/http"
	"sync/atomic"
	"time"

	utilnet "k8s.io/apimachinery/pkg/util/net"
	"k8s.io/apimachinery/pkg/util/wait"
)

const (
	reconnectEvery = time.Second
	// CatchUp is how long Kubernetes' own informers may take to watch again once the API server is back. They back off for 30 to 60 s.
	CatchUp = time.Minute
)

// Outages notices that the API server is away, and has a client's watches resume as soon as it is back.
// An informer would back off instead, and miss a fault or a grant for up to a minute more.
type Outages struct {
	// Ended, if set, is called when a watch that has had to wait finds the API server back.
	Ended func()

	// last is when a watch last found the API server away.
	last atomic.Pointer[time.Time]
}

// Last returns when the API server was last found away, or the zero time.
func (o *Outages) Last() time.Time { return *cmp.Or(o.last.Load(), &time.Time{}) }

// Recall takes over what an earlier process has noticed, unless this one knows of a later outage.
// A time in the future is from a clock that has been set back since.
func (o *Outages) Recall(last time.Time) {
	if last.After(o.Last()) && last.Before(time.Now()) {
		o.last.Store(&last)
	}
}

// CatchingUp returns for how much longer the scheduler and the kubelets may be blind to changes, or zero.
func (o *Outages) CatchingUp() time.Duration { return max(CatchUp-time.Since(o.Last()), 0) }

// Wrap is for rest.Config.Wrap.
func (o *Outages) Wrap(next http.RoundTripper) http.RoundTripper { return patientWatches{o, next} }

type patientWatches struct {
	outages *Outages
	next    http.RoundTripper
}

func (p patientWatches) RoundTrip(request *http.Request) (*http.Response, error) {
	for waited := false; ; waited = true {
		response, err := p.next.RoundTrip(request)
		if !utilnet.IsConnectionRefused(err) && !utilnet.IsConnectionReset(err) && !utilnet.IsTimeout(err) || request.URL.Query().Get("watch") != "true" || request.Context().Err() != nil {
			if waited && err == nil && p.outages.Ended != nil {
				p.outages.Ended()
			}
			return response, err
		}
		p.outages.last.Store(new(time.Now()))
		select {
		case <-request.Context().Done():
			return nil, err
		case <-time.After(wait.Jitter(reconnectEvery, 1)):
		}
	}
}
