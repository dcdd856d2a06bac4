// Package drivercache keeps built drivers on a node's disk, so that a boot needs no network, pod or compiler.
package drivercache

import (
	"cmp"
	"errors"
	"net/url"
	"os"
	"path"
	"slices"
	"time"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/node/host"
)

const (
	// Dir has a directory for each entry, which holds manifestFile and, in rootDir, the driver's files.
	Dir          = host.StateDir + "/drivers"
	manifestFile = "manifest.json"
	rootDir      = "root"
)

// Cache is one host's.
type Cache struct{ Host host.Root }

// Entry names a driver that is built for one kernel.
type Entry string

// Root is where the entry's files are, laid out as in NVIDIA's image.
func (e Entry) Root() string { return path.Join(Dir, string(e), rootDir) }

func (e Entry) manifest() string { return path.Join(Dir, string(e), manifestFile) }

// EntryFor returns the name that a choice has under the running kernel.
func (c Cache) EntryFor(choice *v1alpha1.DriverChoice) Entry {
	kernel := c.Host.Kernel()
	// A distribution can ship another build of a kernel under the same release.
	build := c.Host.Value("/proc/sys/kernel/version")
	return Entry(url.PathEscape(choice.Version+"-"+kernel) + "-" + v1alpha1.Fingerprint(choice.ID(), kernel, build))
}

// Has reports whether an entry was written to its end. Load finds out whether it is still whole.
func (c Cache) Has(entry Entry) bool { return c.Host.Exists(entry.manifest()) }

// MarkUsed makes an entry the last to be pruned.
func (c Cache) MarkUsed(entry Entry) error {
	file, err := c.Host.Path(entry.manifest())
	if err != nil {
		return err
	}
	return os.Chtimes(file, time.Time{}, time.Now())
}

// Prune leaves the entry in use, if there is one, and so many of the latest others.
func (c Cache) Prune(inUse Entry, others int) (err error) {
	found, _ := c.Host.ReadDir(Dir)
	var entries []Entry
	used := map[Entry]int64{}
	for _, dir := range found {
		if entry := Entry(dir.Name()); entry != inUse {
			entries = append(entries, entry)
			if info, err := c.Host.Stat(entry.manifest()); err == nil {
				used[entry] = info.ModTime().UnixNano()
			}
		}
	}
	slices.SortFunc(entries, func(a, b Entry) int { return cmp.Compare(used[b], used[a]) })
	for _, entry := range entries[min(others, len(used)):] {
		err = errors.Join(err, c.remove(entry))
	}
	return err
}

// remove takes the manifest first, so that what a kill leaves is no entry.
func (c Cache) remove(entry Entry) error {
	return errors.Join(c.Host.RemoveAll(entry.manifest()), c.Host.RemoveAll(path.Join(Dir, string(entry))))
}
