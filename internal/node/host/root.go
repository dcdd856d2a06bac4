// Package host reads and changes a Linux machine whose file system is mounted under a root directory.
// Paths in and out are the host's own; tests pass a temporary directory as the root.
package host

import (
	"os"
	"path/filepath"
	"strings"
	"syscall"

	securejoin "github.com/cyphar/filepath-securejoin"
)

// Root is where the host's / is mounted.
type Root string

// Path returns where a host path can be opened. Symbolic links, absolute ones too, resolve inside the root.
func (r Root) Path(hostPath string) (string, error) {
	return securejoin.SecureJoin(string(r), hostPath)
}

// linkPath is Path without following the last element.
func (r Root) linkPath(hostPath string) (string, error) {
	dir, err := r.Path(filepath.Dir(hostPath))
	return filepath.Join(dir, filepath.Base(hostPath)), err
}

// Resolve returns hostPath with its symbolic links followed.
func (r Root) Resolve(hostPath string) (string, error) {
	path, err := r.Path(hostPath)
	return filepath.Join("/", strings.TrimPrefix(path, filepath.Clean(string(r)))), err
}

func inRoot[T any](r Root, hostPath string, operation func(string) (T, error)) (result T, err error) {
	path, err := r.Path(hostPath)
	if err != nil {
		return result, err
	}
	return operation(path)
}

// ReadFile reads a host file.
func (r Root) ReadFile(hostPath string) ([]byte, error) { return inRoot(r, hostPath, os.ReadFile) }

// Open opens a host file for reading.
func (r Root) Open(hostPath string) (*os.File, error) { return inRoot(r, hostPath, os.Open) }

// ReadDir lists a host directory by name.
func (r Root) ReadDir(hostPath string) ([]os.DirEntry, error) { return inRoot(r, hostPath, os.ReadDir) }

// Stat describes a host file.
func (r Root) Stat(hostPath string) (os.FileInfo, error) { return inRoot(r, hostPath, os.Stat) }

// Exists reports whether a host path leads to a file.
func (r Root) Exists(hostPath string) bool {
	_, err := r.Stat(hostPath)
	return err == nil
}

// OwnedByRoot reports whether a file is root's, or our own user's, and so cannot have been planted by another.
func (r Root) OwnedByRoot(hostPath string) bool {
	info, err := r.Stat(hostPath)
	if err != nil {
		return false
	}
	stat, ok := info.Sys().(*syscall.Stat_t)
	return ok && (stat.Uid == 0 || int(stat.Uid) == os.Geteuid())
}

// Value reads a one-value file, as sysfs has them. It is empty when the file cannot be read.
func (r Root) Value(hostPath string) string {
	content, _ := r.ReadFile(hostPath)
	return strings.TrimSpace(string(content))
}

// BootID identifies the current boot, as the kubelet reports it.
func (r Root) BootID() string { return r.Value("/proc/sys/kernel/random/boot_id") }

// OSRelease returns a field of os-release, such as ID.
func (r Root) OSRelease(field string) string {
	for line := range strings.Lines(r.Value("/etc/os-release")) {
		if value, found := strings.CutPrefix(line, field+"="); found {
			return strings.Trim(value, "\"' \r\n")
		}
	}
	return ""
}
