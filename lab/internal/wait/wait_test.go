package wait

import (
	"context"
	"errors"
	"testing"
	"testing/synctest"
	"time"
)

var errCause = errors.New("the real cause")

func TestTimeoutKeepsTheLastRealCause(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		calls := 0
		err := Until(t.Context(), time.Minute, func(ctx context.Context) error {
			if calls++; calls < 3 {
				return errCause
			}
			<-ctx.Done()
			return ctx.Err()
		})
		if !errors.Is(err, errCause) {
			t.Errorf("got %v, want %v", err, errCause)
		}
	})
}

func TestAbortEndsTheWaitAtOnce(t *testing.T) {
	calls := 0
	err := Until(t.Context(), time.Minute, func(context.Context) error {
		calls++
		return Abort(errCause)
	})
	if !errors.Is(err, errCause) || calls != 1 {
		t.Errorf("got %v after %d calls, want %v after one", err, calls, errCause)
	}
}
