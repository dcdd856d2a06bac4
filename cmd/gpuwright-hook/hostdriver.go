//go:build linux && cgo

package main

import (
	"context"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/Masterminds/semver/v3"
	"github.com/NVIDIA/nvidia-container-toolkit/cmd/nvidia-cdi-hook/cudacompat"
	pathrs "github.com/cyphar/filepath-securejoin/pathrs-lite"
	"github.com/urfave/cli/v3"
	"golang.org/x/sys/unix"

	"github.com/gpuwright/gpuwright/internal/node/inject/hookchain"
)

// maxLinkerConfig is the most that is read of each of an image's ld.so.conf files.
const maxLinkerConfig = 64 << 10

// defaultLibraryDirs are searched by glibc in one layout or another.
var defaultLibraryDirs = []string{
	"/lib", "/lib64", "/lib/x86_64-linux-gnu", "/lib/aarch64-linux-gnu",
	"/usr/lib", "/usr/lib64", "/usr/lib/x86_64-linux-gnu", "/usr/lib/aarch64-linux-gnu",
}

// hostDriver makes the host's libraries the ones that a container loads. It mounts each over every copy that the image has
// where the loader looks, so it changes no file. The image is not trusted, and every path is opened inside its root.
type hostDriver struct {
	*container
	version              string
	forwardCompatibility bool
	loaders              []string
}

func hostDriverCommand(c *container) *cli.Command {
	driver := &hostDriver{container: c}
	return &cli.Command{
		Name: hookchain.HostDriverCommand, ArgsUsage: "LIBRARY...", Usage: "Cover the image's copies of the driver's libraries",
		Flags: []cli.Flag{
			&cli.StringFlag{Name: "version", Usage: "The host's driver", Destination: &driver.version},
			&cli.BoolFlag{Name: "forward-compatibility", Usage: "Spare a CUDA forward-compatibility package that supports that driver", Destination: &driver.forwardCompatibility},
			&cli.StringSliceFlag{Name: "loader", Usage: "A dynamic loader that one of the driver's programs names", Destination: &driver.loaders},
		},
		Action: func(_ context.Context, command *cli.Command) error {
			for _, loader := range driver.loaders {
				_ = driver.linkLoader(loader) // only that program suffers
			}
			return driver.coverCopies(command.Args().Slice())
		},
	}
}

func (h *hostDriver) coverCopies(libraries []string) error {
	dirs := slices.Concat(h.libraryPath, h.configuredDirs(), defaultLibraryDirs)
	var stems []string
	for _, library := range libraries {
		dirs, stems = append(dirs, path.Dir(library)), append(stems, hookchain.Stem(library))
	}
	for _, dir := range slices.Compact(slices.Sorted(slices.Values(dirs))) {
		names := h.imageFiles(dir)
		if slices.ContainsFunc(names, func(name string) bool { return h.isForwardCompatible(path.Join(dir, name)) }) {
			continue
		}
		for _, name := range names {
			at := slices.IndexFunc(stems, func(stem string) bool { return strings.HasPrefix(name, stem) })
			if at < 0 {
				continue
			}
			if err := h.cover(path.Join(dir, name), libraries[at]); err != nil {
				return fmt.Errorf("covering the image's %s: %w", path.Join(dir, name), err)
			}
		}
	}
	return nil
}

// configuredDirs are those of ld.so.conf and ld.so.conf.d.
func (h *hostDriver) configuredDirs() (dirs []string) {
	files := []string{"/etc/ld.so.conf"}
	for _, name := range h.imageFiles("/etc/ld.so.conf.d") {
		files = append(files, "/etc/ld.so.conf.d/"+name)
	}
	for _, name := range files {
		file, err := h.openInImage(name, 0)
		if err != nil {
			continue
		}
		content, _ := io.ReadAll(io.LimitReader(file, maxLinkerConfig))
		_ = file.Close()
		for line := range strings.Lines(string(content)) {
			if dir, _, _ := strings.Cut(line, "#"); path.IsAbs(strings.TrimSpace(dir)) {
				dirs = append(dirs, strings.TrimSpace(dir))
			}
		}
	}
	return dirs
}

func (h *hostDriver) imageFiles(name string) []string {
	dir, err := h.openInImage(name, os.ModeDir)
	if err != nil {
		return nil
	}
	defer func() { _ = dir.Close() }()
	names, _ := dir.Readdirnames(0)
	return names
}

// openInImage refuses a file of another type, which could block or wake a device, and one on another file system.
// What a pod mounts it means to use, and the container's /proc is not masked yet.
func (h *hostDriver) openInImage(name string, fileType os.FileMode) (*os.File, error) {
	handle, err := pathrs.OpenInRoot(h.root, name)
	if err != nil {
		return nil, err
	}
	defer func() { _ = handle.Close() }()
	var root, own unix.Statfs_t
	if err := errors.Join(unix.Statfs(h.root, &root), unix.Fstatfs(int(handle.Fd()), &own)); err != nil {
		return nil, err
	}
	if info, err := handle.Stat(); err != nil || info.Mode().Type() != fileType || own.Type != root.Type || own.Fsid != root.Fsid {
		return nil, os.ErrInvalid
	}
	return os.Open(descriptorPath(handle))
}

// linkLoader has the image's loader stand in for one that a host has patched in: NVIDIA's programs are built for an old glibc.
// It replaces nothing, and makes nothing on a volume.
func (h *hostDriver) linkLoader(loader string) error {
	dir, err := h.makeDir(path.Dir(loader))
	if err != nil {
		return err
	}
	defer func() { _ = dir.Close() }()
	return unix.Symlinkat(hookchain.Loader, int(dir.Fd()), path.Base(loader))
}

func (h *hostDriver) makeDir(name string) (*os.File, error) {
	if dir, err := h.openInImage(name, os.ModeDir); !errors.Is(err, os.ErrNotExist) || name == path.Dir(name) {
		return dir, err
	}
	parent, err := h.makeDir(path.Dir(name))
	if err != nil {
		return nil, err
	}
	defer func() { _ = parent.Close() }()
	if err := unix.Mkdirat(int(parent.Fd()), path.Base(name), 0o755); err != nil {
		return nil, err
	}
	return h.openInImage(name, os.ModeDir)
}

func descriptorPath(file *os.File) string { return fmt.Sprint("/proc/self/fd/", file.Fd()) }

// isForwardCompatible recognizes the libcuda of a forward-compatibility package that is newer than the host's driver, and supports it.
func (h *hostDriver) isForwardCompatible(library string) bool {
	suffix, isCUDA := strings.CutPrefix(path.Base(library), "libcuda.so.")
	if !h.forwardCompatibility || !isCUDA || !strings.Contains(library, "compat") {
		return false
	}
	theirs, theirErr := semver.NewVersion(suffix)
	ours, ourErr := semver.NewVersion(h.version)
	file, err := h.openInImage(library, 0)
	if err != nil || theirErr != nil || ourErr != nil {
		return false
	}
	defer func() { _ = file.Close() }()
	if header, _ := cudacompat.GetCUDACompatElfHeaderFromReader(file); header != nil {
		return header.UseCompat(theirs, ours, nil)
	}
	return theirs.Major() > ours.Major()
}

// cover leaves alone a link that leads nowhere or to a mount, such as the library itself, and a 32-bit library.
// It does cover the empty files that `docker commit` leaves.
func (h *hostDriver) cover(imageCopy, library string) error {
	target, err := h.openInImage(imageCopy, 0)
	if err != nil {
		return nil //nolint:nilerr // it is none of the image's files
	}
	defer func() { _ = target.Close() }()
	source, err := pathrs.OpenInRoot(h.root, library)
	if err != nil {
		return err
	}
	defer func() { _ = source.Close() }()
	if parsed, err := elf.NewFile(target); err == nil && parsed.Class == elf.ELFCLASS32 {
		return nil
	}
	return unix.Mount(descriptorPath(source), descriptorPath(target), "", unix.MS_BIND, "")
}
