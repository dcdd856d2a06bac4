package host

import (
	"errors"
	"sync"
	"time"
)

// ErrHung means that the driver did not answer.
var ErrHung = errors.New("the driver did not answer")

const readTimeout = 2 * time.Second

// pendingRead is a read that has not returned yet. Its content and error are set once done is closed.
type pendingRead struct {
	deadline time.Time
	done     chan struct{}
	content  []byte
	err      error
}

// pendingReads maps a file, by our own path, to its *pendingRead.
var pendingReads sync.Map

// readFileWithin reads a file that a hung GPU can block, and returns ErrHung rather than wait for long.
// Nothing interrupts such a read, and it keeps a thread. So callers share one read of a file until that returns.
func (r Root) readFileWithin(hostPath string) ([]byte, error) {
	key := string(r) + hostPath
	stored, shared := pendingReads.LoadOrStore(key, &pendingRead{deadline: time.Now().Add(readTimeout), done: make(chan struct{})})
	read := stored.(*pendingRead)
	if !shared {
		go func() {
			read.content, read.err = r.ReadFile(hostPath)
			pendingReads.Delete(key)
			close(read.done)
		}()
	}
	select {
	case <-read.done:
		return read.content, read.err
	case <-time.After(time.Until(read.deadline)):
		return nil, ErrHung
	}
}
