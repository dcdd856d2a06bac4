package drivercache

import (
	"encoding/json"
	"fmt"
	"hash/crc32"
	"io"
	"path"
	"runtime"

	"golang.org/x/sync/errgroup"
)

const manifestFormat = 1

// manifest describes an entry. Its paths are inside the entry's root.
type manifest struct {
	FormatVersion int    `json:"formatVersion"`
	Version       string `json:"version"`
	Kernel        string `json:"kernel"`
	// HostModules are the kernel's own, which Modules need. Both are in the order of loading.
	HostModules []string `json:"hostModules,omitempty"`
	Modules     []module `json:"modules"`
	Files       []file   `json:"files"`
	Links       []link   `json:"links,omitempty"`
}

type module struct {
	Path       string   `json:"path"`
	Parameters []string `json:"parameters,omitempty"`
}

type file struct {
	Path string `json:"path"`
	Size int64  `json:"size"`
	// CRC32C finds damage as fast as a disk reads. Only root can write here, so there is no forgery to find.
	CRC32C uint32 `json:"crc32c"`
}

type link struct {
	Path   string `json:"path"`
	Target string `json:"target"`
}

// checksum copies a file's content, and describes it.
func checksum(name string, to io.Writer, from io.Reader) (file, error) {
	sum := crc32.New(crc32.MakeTable(crc32.Castagnoli))
	// The wrapper hides os.File's WriteTo, which would not use the buffer.
	size, err := io.CopyBuffer(io.MultiWriter(sum, to), struct{ io.Reader }{from}, make([]byte, 256<<10))
	return file{name, size, sum.Sum32()}, err
}

// verify reads all of an entry, and returns its manifest if nothing has changed.
func (c Cache) verify(entry Entry) (*manifest, error) {
	content, err := c.Host.ReadFile(entry.manifest())
	if err != nil {
		return nil, err
	}
	var m manifest
	switch err := json.Unmarshal(content, &m); {
	case m.FormatVersion > manifestFormat:
		return nil, fmt.Errorf("it has format %d, and this release reads up to %d", m.FormatVersion, manifestFormat)
	case err != nil || len(m.Modules) == 0:
		return nil, fmt.Errorf("%s is damaged", entry.manifest())
	}
	var group errgroup.Group
	group.SetLimit(min(runtime.GOMAXPROCS(0)+2, 8))
	for _, wanted := range m.Files {
		group.Go(func() error { return c.verifyFile(entry, wanted) })
	}
	for _, wanted := range m.Links {
		group.Go(func() error {
			_, err := c.Host.Stat(path.Join(entry.Root(), wanted.Path))
			return err
		})
	}
	return &m, group.Wait()
}

func (c Cache) verifyFile(entry Entry, wanted file) error {
	source, err := c.Host.Open(path.Join(entry.Root(), wanted.Path))
	if err != nil {
		return fmt.Errorf("%s is missing or unreadable", wanted.Path)
	}
	defer func() { _ = source.Close() }()
	switch found, err := checksum(wanted.Path, io.Discard, source); {
	case err != nil:
		return err
	case found.Size != wanted.Size:
		return fmt.Errorf("%s is damaged: it has %d bytes of %d", wanted.Path, found.Size, wanted.Size)
	case found != wanted:
		return fmt.Errorf("%s is damaged: its checksum has changed", wanted.Path)
	}
	return nil
}
