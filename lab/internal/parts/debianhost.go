package parts

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/gpuwright/gpuwright/lab/internal/cache"
)

const (
	hostSuite = "trixie"
	// hostKernelSeries is new enough for pods with `hostUsers: false`, which need Linux 6.3.
	hostKernelSeries = "6.12"
)

var hostPackages = []string{"systemd", "systemd-sysv", "dbus", "kmod", "procps", "apparmor", "selinux-policy-default"}

// DebianHost is a fresh Debian in the cache, for a virtual machine that hosts a lab.
type DebianHost struct{ dir string }

// Root returns its root file system.
func (h DebianHost) Root() string { return filepath.Join(h.dir, "root") }

// Kernel returns the file to boot. It needs no initramfs for ext4 on NVMe.
func (h DebianHost) Kernel() string { return filepath.Join(h.dir, "vmlinuz") }

// FetchDebianHost returns the system, and sees to it that this machine can put it on a disk and boot it.
func FetchDebianHost(ctx context.Context, c cache.Cache) (DebianHost, error) {
	if err := installMissing(ctx, c, map[string]string{
		"debootstrap": "debootstrap", "debian-archive-keyring": debianKeyring, "qemu-system-x86": "qemu-system-x86_64", "e2fsprogs": "mke2fs",
	}); err != nil {
		return DebianHost{}, err
	}
	dir, err := c.Get(ctx, cache.Entry{
		Name:   "vm-debian",
		Task:   fmt.Sprintf("installing Debian %s with Linux %s for the virtual machine (about 4 minutes)", hostSuite, hostKernelSeries),
		Inputs: slices.Concat([]string{hostSuite, hostKernelSeries, kernelFlavor}, hostPackages),
		Build:  installDebianHost,
	})
	return DebianHost{dir}, err
}

func installDebianHost(ctx context.Context, job *cache.Job) error {
	host := DebianHost{job.Out}
	var release string
	group, groupCtx := errgroup.WithContext(ctx)
	group.Go(func() error { return debootstrap(groupCtx, job, hostSuite, host.Root(), hostPackages) })
	group.Go(func() (err error) {
		if release, err = currentKernelRelease(groupCtx, job, hostKernelSeries, hostSuite); err != nil {
			return err
		}
		// To install the package would also build an initramfs.
		return unpackPackages(groupCtx, job, "image", []string{"linux-image-" + release})
	})
	if err := group.Wait(); err != nil {
		return err
	}
	image, modules := filepath.Join(job.Out, "image"), filepath.Join("usr/lib/modules", release)
	if err := errors.Join(
		os.MkdirAll(filepath.Dir(filepath.Join(host.Root(), modules)), 0o755),
		os.Rename(filepath.Join(image, modules), filepath.Join(host.Root(), modules)),
		os.Rename(filepath.Join(image, "boot/vmlinuz-"+release), host.Kernel()),
	); err != nil {
		return err
	}
	if err := job.Command(ctx, "chroot", host.Root(), "/usr/sbin/depmod", release).Run(); err != nil {
		return fmt.Errorf("depmod: %w", err)
	}
	return errors.Join(os.RemoveAll(image), removeAll(host.Root(), []string{"var/cache/apt/archives/*.deb", "var/lib/apt/lists/*", "etc/hostname", "etc/resolv.conf"}))
}
