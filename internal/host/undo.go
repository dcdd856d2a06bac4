package host

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Changes lists what the journal holds, oldest first.
func (j *Journal) Changes() []Change { return slices.Clone(j.changes) }

// Undo takes back every change, and then removes StateDir. While the GPUs are in use it leaves the module,
// device nodes and links, which running containers depend on and the next reboot removes.
func (j *Journal) Undo(ctx context.Context, gpusInUse bool) error {
	var failures []error
	// The module is first: if it will not go, it is in use after all, and its nodes must stay too.
	for _, change := range j.Changes() {
		if change.Kind == ChangeModule && !gpusInUse {
			gpusInUse = !j.root.unload(ctx, change.Target)
		}
	}
	for _, change := range slices.Backward(j.Changes()) {
		if gpusInUse && change.BootID != "" {
			continue
		}
		if err := j.undo(change); err != nil {
			failures = append(failures, err)
		}
	}
	if len(failures) > 0 {
		return errors.Join(failures...)
	}
	return j.root.removeState()
}

// undo forgets a change only in memory. Killed now, the next agent undoes it again, to no effect.
func (j *Journal) undo(change Change) error {
	if change.Kind != ChangeModule {
		target, err := j.root.linkPath(change.Target)
		if err != nil {
			return err
		}
		if change.Kind == ChangeFile {
			removeLeftovers(target)
		}
		if err := removeIfOurs(target, change.Kind); err != nil {
			return fmt.Errorf("removing %s: %w", change.Target, err)
		}
	}
	j.changes = slices.DeleteFunc(j.changes, func(c Change) bool { return c == change })
	return nil
}

var fileTypes = map[ChangeKind]fs.FileMode{
	ChangeFile: 0, ChangeDir: fs.ModeDir, ChangeLink: fs.ModeSymlink, ChangeDevice: fs.ModeDevice | fs.ModeCharDevice,
}

// removeIfOurs spares something else that has taken the name, and a directory that others have come to use.
func removeIfOurs(target string, kind ChangeKind) error {
	info, err := os.Lstat(target)
	if errors.Is(err, fs.ErrNotExist) || err == nil && info.Mode().Type() != fileTypes[kind] {
		return nil
	}
	if err := removeIfPresent(target); !errors.Is(err, unix.ENOTEMPTY) {
		return err
	}
	return nil
}

// unload reports whether the module is gone. It uses rmmod, since modprobe -r goes on to unload the host's own driver.
func (r Root) unload(ctx context.Context, module string) bool {
	name := strings.ReplaceAll(module, "-", "_")
	if !r.ModuleLoaded(name) {
		return true
	}
	return r.Value(path.Join("/sys/module", name, "refcnt")) == "0" && r.Run(ctx, "rmmod", name) == nil
}

// removeState removes the journal last, so that whatever a kill leaves is still found.
func (r Root) removeState() error {
	dir, err := r.Path(StateDir)
	if err != nil {
		return err
	}
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		if entry.Name() != journalFile {
			err = errors.Join(err, os.RemoveAll(path.Join(dir, entry.Name())))
		}
	}
	if err != nil {
		return err
	}
	return os.RemoveAll(dir)
}
