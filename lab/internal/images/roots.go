// Package images makes the lab's container images and serves them from its registry.
package images

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/gpuwright/gpuwright/lab/internal/cache"
	"github.com/gpuwright/gpuwright/lab/internal/files"
	"github.com/gpuwright/gpuwright/lab/internal/spec"
)

// Revision must change whenever Assemble would make something else, so that caches are refilled.
const Revision = "2"

// The root file systems that Assemble makes.
const (
	pauseRoot  = "pause"
	debianRoot = "debian"
	rhelRoot   = "rhel"
)

const (
	debianLibDir = "usr/lib/x86_64-linux-gnu"
	loader       = "ld-linux-x86-64.so.2"
)

var libraries = []string{
	"libc.so.6", "libm.so.6", "libdl.so.2", "libpthread.so.0", "librt.so.1", "libresolv.so.2", "libutil.so.1",
	"libgcc_s.so.1", "libstdc++.so.6",
}

// layout is where a family of distributions keeps its libraries.
type layout struct {
	root, libDir string
	os           spec.OS
	// adapt makes the loader or ldconfig of the base system search libDir.
	adapt func(program []byte) ([]byte, error)
}

// Assemble makes the images' root file systems from the files of the nodes' base system.
func Assemble(ctx context.Context, job *cache.Job, base string) error {
	busybox := filepath.Join(base, "usr/bin/busybox")
	pause := files.NewTree(filepath.Join(job.Out, pauseRoot))
	pause.Install("sleep", busybox)
	if err := pause.Err(); err != nil {
		return err
	}

	var applets strings.Builder
	list := job.Command(ctx, busybox, "--list")
	list.Stdout = &applets
	if err := list.Run(); err != nil {
		return fmt.Errorf("list busybox's applets: %w", err)
	}
	for _, l := range []layout{
		{debianRoot, debianLibDir, "debian12", func(program []byte) ([]byte, error) { return program, nil }},
		{rhelRoot, "usr/lib64", spec.RHEL9, searchLib64},
	} {
		root := filepath.Join(job.Out, l.root)
		if err := errors.Join(l.fill(root, base, strings.Fields(applets.String())), l.fillTools(root+toolsSuffix, base)); err != nil {
			return err
		}
		if err := job.Command(ctx, filepath.Join(root, "usr/sbin/ldconfig"), "-r", root).Run(); err != nil {
			return fmt.Errorf("ldconfig: %w", err)
		}
	}
	return nil
}

func (l layout) fill(root, base string, applets []string) error {
	tree := files.NewTree(root)
	for _, dir := range []string{"bin", "sbin", "lib", "lib64"} {
		tree.Dir("usr/"+dir, 0o755)
		tree.Symlink(dir, "usr/"+dir)
	}
	tree.Dir("tmp", 0o777|os.ModeSticky)
	tree.Dir("etc/ld.so.conf.d", 0o755)
	tree.Write("etc/ld.so.conf", "include /etc/ld.so.conf.d/*.conf\n", 0o644)
	tree.Write("etc/os-release", l.os.Release(), 0o644)
	tree.Write("etc/passwd", "root:x:0:0:root:/:/bin/sh\nnobody:x:65534:65534:nobody:/:/bin/false\n", 0o644)
	tree.Write("etc/group", "root:x:0:\nnogroup:x:65534:\n", 0o644)

	tree.Install("usr/bin/busybox", filepath.Join(base, "usr/bin/busybox"))
	for _, applet := range applets {
		if applet != "busybox" {
			tree.Symlink("usr/bin/"+applet, "busybox")
		}
	}
	for _, library := range libraries {
		tree.Install(filepath.Join(l.libDir, library), filepath.Join(base, debianLibDir, library))
	}
	for name, source := range map[string]string{
		filepath.Join(l.libDir, loader): filepath.Join(debianLibDir, loader),
		"usr/sbin/ldconfig":             "usr/sbin/ldconfig",
	} {
		program, err := os.ReadFile(filepath.Join(base, source))
		if err == nil {
			program, err = l.adapt(program)
		}
		if err != nil {
			return fmt.Errorf("copy %s: %w", source, err)
		}
		tree.Write(name, string(program), 0o755)
	}
	if l.libDir == debianLibDir {
		tree.Symlink("usr/lib64/"+loader, "../lib/x86_64-linux-gnu/"+loader)
		tree.Write("etc/debian_version", "12\n", 0o644)
	}
	return tree.Err()
}

// searchLib64 replaces Debian's built-in library directories with RHEL's.
// glibc has their lengths compiled in too, so the new names are padded with slashes.
func searchLib64(program []byte) ([]byte, error) {
	var debian, rhel []byte
	for _, prefix := range []string{"", "/usr"} {
		from, to := prefix+"/lib/x86_64-linux-gnu/", prefix+"/lib64"
		debian = fmt.Appendf(debian, "%s\x00", from)
		rhel = fmt.Appendf(rhel, "%s%s\x00", to, strings.Repeat("/", len(from)-len(to)))
	}
	if !bytes.Contains(program, debian) {
		return nil, errors.New("it lacks Debian's list of library directories, so it cannot be given RHEL's")
	}
	return bytes.ReplaceAll(program, debian, rhel), nil
}
