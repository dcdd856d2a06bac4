//go:build linux && cgo

package main

import (
	"cmp"
	"encoding/json"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"

	oci "github.com/opencontainers/runtime-spec/specs-go"
	"golang.org/x/sys/unix"
)

// container is the one that is being created. The hook runs in its mount namespace, before it enters its root.
type container struct {
	root        string
	libraryPath []string
}

func readContainer(input io.Reader) (*container, error) {
	var state struct {
		Bundle string `json:"bundle"`
		// Root is crun's addition, for a user namespace in which the bundle cannot be read.
		Root string `json:"root"`
	}
	if err := json.NewDecoder(input).Decode(&state); err != nil {
		return nil, err
	}
	config := oci.Spec{Root: &oci.Root{}, Process: &oci.Process{}}
	content, err := os.ReadFile(filepath.Join(state.Bundle, "config.json"))
	if err = cmp.Or(err, json.Unmarshal(content, &config)); err != nil && state.Root == "" {
		return nil, err
	}
	c := &container{root: cmp.Or(state.Root, config.Root.Path)}
	if !filepath.IsAbs(c.root) {
		c.root = filepath.Join(state.Bundle, c.root)
	}
	if c.root == "/" {
		return nil, errors.New("its root is the host's")
	}
	for _, variable := range config.Process.Env {
		if value, found := strings.CutPrefix(variable, "LD_LIBRARY_PATH="); found {
			c.libraryPath = filepath.SplitList(value)
		}
	}
	return c, nil
}

// makeRootWritable allows for an older crun, such as 1.21, which makes a root read-only before it runs the hooks. runc does so after them.
func (c *container) makeRootWritable() (restore func() error) {
	const kept = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC // statfs has the same bits for these
	var mounted unix.Statfs_t
	remount := func(access uintptr) error {
		return unix.Mount("", c.root, "", unix.MS_REMOUNT|unix.MS_BIND|uintptr(mounted.Flags)&kept|access, "")
	}
	// Where the root stays read-only, the first command to write there gives the better error.
	if unix.Statfs(c.root, &mounted) != nil || mounted.Flags&unix.ST_RDONLY == 0 || remount(0) != nil {
		return func() error { return nil }
	}
	return func() error { return remount(unix.MS_RDONLY) }
}
