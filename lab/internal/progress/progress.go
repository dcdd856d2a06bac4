// Package progress tells the user what the lab is doing.
package progress

import (
	"fmt"
	"io"
	"sync"
	"time"
)

// Log writes lines stamped with the time since it was made. It is safe for concurrent use.
type Log struct {
	mu    sync.Mutex
	out   io.Writer
	start time.Time
}

// New returns a Log that writes to out.
func New(out io.Writer) *Log { return &Log{out: out, start: time.Now()} }

// Printf writes one line.
func (l *Log) Printf(format string, args ...any) {
	l.mu.Lock()
	defer l.mu.Unlock()
	_, _ = fmt.Fprintf(l.out, "%6.1fs  %s\n", time.Since(l.start).Seconds(), fmt.Sprintf(format, args...))
}
