// Package wait polls for a condition and keeps the reason why it does not hold.
package wait

import (
	"context"
	"errors"
	"fmt"
	"time"
)

const interval = 100 * time.Millisecond

type hopeless struct{ error }

// Abort marks an error that more waiting cannot cure.
func Abort(err error) error { return hopeless{err} }

// Until calls check until it returns nil. After the timeout it returns the last error of check.
func Until(ctx context.Context, timeout time.Duration, check func(context.Context) error) error {
	limited, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	ticker := time.NewTicker(interval)
	defer ticker.Stop()

	var reason error
	for {
		err := check(limited)
		if err == nil {
			return nil
		}
		if abort, ok := errors.AsType[hopeless](err); ok {
			return abort.error
		}
		// A check that the deadline cut short says less than the one before it.
		if reason == nil || limited.Err() == nil {
			reason = err
		}
		select {
		case <-ticker.C:
		case <-limited.Done():
			if ctx.Err() != nil {
				return context.Cause(ctx)
			}
			return fmt.Errorf("gave up after %s: %w", timeout, reason)
		}
	}
}
