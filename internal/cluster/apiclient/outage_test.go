package apiclient

import (
	"net/http"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

// serverFrom refuses connections until its time.
type serverFrom time.Time

func (s serverFrom) RoundTrip(*http.Request) (*http.Response, error) {
	if time.Now().Before(time.Time(s)) {
		return nil, syscall.ECONNREFUSED
	}
	return &http.Response{Body: http.NoBody}, nil
}

func TestOnlyAWatchWaitsForTheAPIServer(t *testing.T) {
	for query, waits := range map[string]bool{"?watch=true": true, "": false} {
		synctest.Test(t, func(t *testing.T) {
			ended := false
			outages := Outages{Ended: func() { ended = true }}
			back := time.Now().Add(5 * time.Minute)
			request, _ := http.NewRequestWithContext(t.Context(), http.MethodGet, "https://api.invalid/nodes"+query, nil)
			response, err := outages.Wrap(serverFrom(back)).RoundTrip(request)
			if err == nil {
				_ = response.Body.Close()
			}
			if (err == nil) != waits || ended != waits || time.Since(back) > 2*reconnectEvery || (outages.CatchingUp() > CatchUp-3*reconnectEvery) != waits {
				t.Errorf("%q gives %v at %s, with %s to catch up", query, err, time.Since(back), outages.CatchingUp())
			}
			if <-time.After(CatchUp); outages.CatchingUp() != 0 {
				t.Errorf("the outage is never over")
			}
		})
	}
}

func TestOnlyALaterOutageThatHasHappenedIsRecalled(t *testing.T) {
	var outages Outages
	known := time.Now().Add(-time.Second)
	for _, recalled := range []time.Time{known, {}, known.Add(-time.Hour), known.Add(time.Hour)} {
		if outages.Recall(recalled); !outages.Last().Equal(known) {
			t.Errorf("after %s the last is %s", recalled, outages.Last())
		}
	}
}
