package node

import (
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// mounter builds a file system tree under root. After the first failure it does nothing, and err holds the failure.
type mounter struct {
	root string
	err  error
}

func (m *mounter) do(verb, target string, action func(path string) error) {
	if m.err != nil {
		return
	}
	if err := action(filepath.Join(m.root, target)); err != nil {
		m.err = fmt.Errorf("%s %s: %w", verb, target, err)
	}
}

func (m *mounter) mkdir(target string) {
	m.do("make", target, func(path string) error { return os.MkdirAll(path, 0o755) })
}

func (m *mounter) symlink(target, destination string) {
	m.do("make", target, func(path string) error { return os.Symlink(destination, path) })
}

func (m *mounter) mount(fsType, target string, flags uintptr, options string) {
	m.mkdir(target)
	m.do("mount "+fsType+" on", target, func(path string) error { return unix.Mount(fsType, path, fsType, flags, options) })
}

// bind mounts source, a path of the host, on an existing target.
func (m *mounter) bind(source, target string) {
	m.do("bind "+source+" to", target, func(path string) error { return unix.Mount(source, path, "", unix.MS_BIND|unix.MS_REC, "") })
}

// makeReadOnly protects the mount at target, but not those below it.
func (m *mounter) makeReadOnly(target string) { m.setFlags(target, unix.MS_RDONLY) }

// setFlags replaces the restrictions of the mount at target.
func (m *mounter) setFlags(target string, flags uintptr) {
	m.do("set the flags of", target, func(path string) error {
		return unix.Mount("", path, "", unix.MS_REMOUNT|unix.MS_BIND|flags, "")
	})
}
