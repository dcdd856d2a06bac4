// Package files has the file operations that the lab's packages share.
package files

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"

	"github.com/gpuwright/gpuwright/lab/internal/wait"
)

// Tree fills a directory, making parents as needed. After the first failure it does nothing, and Err reports it.
type Tree struct {
	root string
	err  error
}

// NewTree returns a Tree whose paths are relative to root.
func NewTree(root string) *Tree { return &Tree{root: root} }

// Err returns the first failure.
func (t *Tree) Err() error { return t.err }

// Dir makes a directory with exactly the given mode.
func (t *Tree) Dir(name string, mode os.FileMode) {
	t.create(name, func(path string) error {
		return errors.Join(os.MkdirAll(path, mode), os.Chmod(path, mode))
	})
}

// Write makes a file.
func (t *Tree) Write(name, content string, mode os.FileMode) {
	t.create(name, func(path string) error { return os.WriteFile(path, []byte(content), mode) })
}

// Symlink makes name a symbolic link to target.
func (t *Tree) Symlink(name, target string) {
	t.create(name, func(path string) error { return os.Symlink(target, path) })
}

// Whiteout hides name in the lower layers of an overlay whose upper layer is the tree.
func (t *Tree) Whiteout(name string) {
	t.create(name, func(path string) error { return unix.Mknod(path, unix.S_IFCHR, 0) })
}

// Install makes name an executable copy of the file at source, which is outside the tree.
func (t *Tree) Install(name, source string) {
	t.create(name, func(path string) error {
		in, err := os.Open(source)
		if err != nil {
			return err
		}
		defer func() { _ = in.Close() }()
		out, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_TRUNC, 0o755)
		if err != nil {
			return err
		}
		_, err = io.Copy(out, in)
		return errors.Join(err, out.Close())
	})
}

func (t *Tree) create(name string, create func(path string) error) {
	if t.err != nil {
		return
	}
	path := filepath.Join(t.root, name)
	if t.err = os.MkdirAll(filepath.Dir(path), 0o755); t.err == nil {
		t.err = create(path)
	}
}

// WriteJSON replaces a file atomically.
func WriteJSON(path string, value any) error {
	data, err := json.MarshalIndent(value, "", "  ")
	if err != nil {
		return err
	}
	return renameio.WriteFile(path, data, 0o600, renameio.WithTempDir(filepath.Dir(path)))
}

// ReadJSON reads what WriteJSON wrote.
func ReadJSON(path string, value any) error {
	data, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	if err := json.Unmarshal(data, value); err != nil {
		return fmt.Errorf("%s is damaged: %w", path, err)
	}
	return nil
}

// Tail returns the end of a log under a heading, for an error message.
func Tail(path string) string {
	const maxLines = 15
	data, err := os.ReadFile(path)
	if err != nil || len(data) == 0 {
		return ""
	}
	lines := strings.Split(strings.TrimRight(string(data), "\n"), "\n")
	lines = lines[max(0, len(lines)-maxLines):]
	return fmt.Sprintf("\n--- end of %s\n%s", path, strings.Join(lines, "\n"))
}

// Lock takes an exclusive lock on path, which closing the result releases.
// It calls onWait once if another process holds the lock.
func Lock(ctx context.Context, path string, onWait func()) (*os.File, error) {
	const longestBuild = 3 * time.Hour
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(path, os.O_CREATE|os.O_RDONLY, 0o600)
	if err != nil {
		return nil, err
	}
	try := func(context.Context) error {
		err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB)
		if err != nil && !errors.Is(err, unix.EWOULDBLOCK) {
			return wait.Abort(err)
		}
		return err
	}
	if try(ctx) == nil {
		return file, nil
	}
	onWait()
	if err := wait.Until(ctx, longestBuild, try); err != nil {
		return nil, errors.Join(fmt.Errorf("lock %s: %w", path, err), file.Close())
	}
	return file, nil
}
