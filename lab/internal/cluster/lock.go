package cluster

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/gpuwright/gpuwright/lab/internal/files"
)

const maxLockAttempts = 10

// exclusively calls change while no other command changes the lab.
// The lock is inside the lab's directory, so that nothing outlives the lab.
func (l Lab) exclusively(ctx context.Context, change func() error) error {
	path := l.path(lockFile)
	for attempt := 1; ; attempt++ {
		lock, err := files.Lock(ctx, path, func() { l.log.Printf("waiting for another command that is changing lab %q", l.name) })
		// Another command may remove the directory while the lock is being made or awaited.
		if errors.Is(err, fs.ErrNotExist) && attempt < maxLockAttempts {
			continue
		}
		if err != nil {
			return err
		}
		if isAt(lock, path) {
			defer func() { _ = lock.Close() }()
			defer l.removeIfUnused(path)
			return change()
		}
		if err := lock.Close(); err != nil {
			return err
		}
	}
}

func isAt(file *os.File, path string) bool {
	held, heldErr := file.Stat()
	current, currentErr := os.Stat(path)
	return heldErr == nil && currentErr == nil && os.SameFile(held, current)
}

// removeIfUnused removes the lab's directory if it holds nothing but the lock, and the default parent if that is then empty.
func (l Lab) removeIfUnused(lock string) {
	if entries, err := os.ReadDir(l.dir); err != nil || len(entries) > 1 {
		return
	}
	// Each of these fails, harmlessly, if another command has just moved in.
	_ = os.Remove(lock)
	_ = os.Remove(l.dir)
	if parent := filepath.Dir(l.dir); filepath.Base(parent) == programName {
		_ = os.Remove(parent)
	}
}
