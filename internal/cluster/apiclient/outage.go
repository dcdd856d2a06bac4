package apiclient

import (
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
	// last is when a watch last found the API server away.
	last atomic.Pointer[time.Time]
}

// CatchingUp returns for how much longer the scheduler and the kubelets may be blind to changes, or zero.
func (o *Outages) CatchingUp() time.Duration {
	if last := o.last.Load(); last != nil {
		return max(CatchUp-time.Since(*last), 0)
	}
	return 0
}

// Wrap is for rest.Config.Wrap.
func (o *Outages) Wrap(next http.RoundTripper) http.RoundTripper { return patientWatches{o, next} }

type patientWatches struct {
	outages *Outages
	next    http.RoundTripper
}

func (p patientWatches) RoundTrip(request *http.Request) (*http.Response, error) {
	for {
		response, err := p.next.RoundTrip(request)
		if !utilnet.IsConnectionRefused(err) && !utilnet.IsConnectionReset(err) && !utilnet.IsTimeout(err) || request.URL.Query().Get("watch") != "true" || request.Context().Err() != nil {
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
