package driverbuild

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gpuwright/gpuwright/internal/node/host"
)

var (
	// overlaid are the directories that a package manager writes. Each has an overlay of its own,
	// since a host may have them on several file systems, and older kernels refuse an upper layer inside a lower one.
	overlaid = []string{
		"/bin", "/etc", "/lib", "/lib32", "/lib64", "/opt", "/sbin", "/usr", "/var/cache/cloudregister", "/var/cache/debconf",
		"/var/lib/alternatives", "/var/lib/apt", "/var/lib/ca-certificates", "/var/lib/dnf", "/var/lib/dpkg", "/var/lib/rhsm", "/var/lib/rpm", "/var/lib/ucf", "/var/lib/zypp",
	}
	// lent are patterns for directories that may hold a local repository. They are read-only.
	lent = []string{"/media", "/mnt", "/srv", "/var/*repo*", "/var/www", "/var/spool/apt-mirror"}
	// fresh are made anew, and empty.
	fresh = []string{"/boot", "/dev", "/proc", "/root", "/run/lock", "/sys", "/tmp", "/var/cache/apt/archives/partial", "/var/lib", "/var/log/apt", "/var/tmp"}
	// keptCapabilities let a package's scripts own and write files. They cannot load a module, mount, or reach a device or the firmware.
	keptCapabilities = []int{
		unix.CAP_CHOWN, unix.CAP_DAC_OVERRIDE, unix.CAP_FOWNER, unix.CAP_FSETID, unix.CAP_KILL, unix.CAP_SETGID, unix.CAP_SETUID, unix.CAP_SETFCAP, unix.CAP_SYS_CHROOT,
	}
)

// sandbox is a host's system in which every write goes to a directory that is thrown away.
type sandbox struct {
	host.Root
	dir string
	env []string
	log io.Writer
}

// newSandbox fills dir. The caller has a mount namespace of its own.
func newSandbox(ctx context.Context, from host.Root, dir string, log io.Writer) (s *sandbox, err error) {
	s = &sandbox{Root: host.Root(filepath.Join(dir, "root")), dir: dir, log: log}
	if err := errors.Join(s.remove(), os.MkdirAll(string(s.Root), 0o755)); err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(fmt.Errorf("making an overlay of the host's system: %w", err), s.remove())
		}
	}()
	// As one mount, it can be detached with all that is below it.
	if err := errors.Join(s.mount(string(s.Root), "/", "", unix.MS_BIND, ""), unix.Mount("", string(s.Root), "", unix.MS_PRIVATE, "")); err != nil {
		return s, err
	}
	for _, name := range fresh {
		err = errors.Join(err, os.MkdirAll(s.at(name), 0o755))
	}
	for _, name := range overlaid {
		err = errors.Join(err, s.overlay(from, name))
	}
	for _, pattern := range lent {
		found, _ := filepath.Glob(string(from) + pattern)
		for _, source := range found {
			if info, _ := os.Lstat(source); info != nil && info.IsDir() {
				name := strings.TrimPrefix(source, strings.TrimSuffix(string(from), "/"))
				err = errors.Join(err, s.mount(source, name, "", unix.MS_BIND|unix.MS_REC, ""), s.mount("", name, "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY, ""))
				// This reaches the disks that are mounted below it too, from Linux 5.12.
				_ = unix.MountSetattr(unix.AT_FDCWD, s.at(name), unix.AT_RECURSIVE, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY, Propagation: unix.MS_PRIVATE})
			}
		}
	}
	if err != nil {
		return s, err
	}
	// The host's may be a link into /run.
	resolver, _ := from.ReadFile("/etc/resolv.conf")
	return s, errors.Join(ctx.Err(), s.addKernelFiles(), s.write("/etc/resolv.conf", string(resolver), 0o644),
		os.Chmod(s.at("/tmp"), 0o777|fs.ModeSticky), os.Symlink("../run", s.at("/var/run")), os.Symlink("../run/lock", s.at("/var/lock")))
}

// at is where a path with no links in it is, from outside.
func (s *sandbox) at(name string) string { return filepath.Join(string(s.Root), name) }

func (s *sandbox) mount(source, name, kind string, flags uintptr, options string) error {
	if err := os.MkdirAll(s.at(name), 0o755); err != nil {
		return err
	}
	return os.NewSyscallError("mount "+name, unix.Mount(source, s.at(name), kind, flags, options))
}

func (s *sandbox) overlay(from host.Root, name string) error {
	lower, err := from.Path(name)
	if err != nil || !from.Exists(name) {
		return err
	}
	// A link into another of these, such as /lib, has to stay a link.
	if target, _ := from.Resolve(name); target != name && slices.ContainsFunc(overlaid, func(other string) bool { return strings.HasPrefix(target, other+"/") }) {
		relative, _ := filepath.Rel(path.Dir(name), target)
		return os.Symlink(relative, s.at(name))
	}
	upper, work := filepath.Join(s.dir, "upper", name), filepath.Join(s.dir, "work", name)
	if err := errors.Join(os.MkdirAll(upper, 0o755), os.MkdirAll(work, 0o755)); err != nil {
		return err
	}
	return s.mount("overlay", name, "overlay", 0, fmt.Sprintf("lowerdir=%s,upperdir=%s,workdir=%s", lower, upper, work))
}

func (s *sandbox) addKernelFiles() error {
	err := errors.Join(s.mount("proc", "/proc", "proc", 0, ""), s.mount("", "/proc", "", unix.MS_BIND|unix.MS_REMOUNT|unix.MS_RDONLY, ""), s.mount("tmpfs", "/dev", "tmpfs", 0, "mode=755"))
	for name, minor := range map[string]uint32{"null": 3, "zero": 5, "random": 8, "urandom": 9} {
		err = errors.Join(err, unix.Mknod(s.at("/dev/"+name), unix.S_IFCHR, int(unix.Mkdev(1, minor))), os.Chmod(s.at("/dev/"+name), 0o666))
	}
	for name, target := range map[string]string{"fd": "", "stdin": "/0", "stdout": "/1", "stderr": "/2"} {
		err = errors.Join(err, os.Symlink("/proc/self/fd"+target, s.at("/dev/"+name)))
	}
	return errors.Join(err, os.Mkdir(s.at("/dev/shm"), 0o777))
}

// write replaces a file, or a link.
func (s *sandbox) write(name, content string, mode fs.FileMode) error {
	dir, err := s.Path(path.Dir(name))
	if err != nil {
		return err
	}
	file := filepath.Join(dir, path.Base(name))
	return errors.Join(os.MkdirAll(dir, 0o755), os.RemoveAll(file), os.WriteFile(file, []byte(content), mode))
}

func (s *sandbox) remove() error {
	// Nothing may be deleted through a mount that is still there.
	if err := unix.Unmount(string(s.Root), unix.MNT_DETACH); err != nil && !errors.Is(err, unix.EINVAL) && !errors.Is(err, unix.ENOENT) {
		return err
	}
	return os.RemoveAll(s.dir)
}

func (s *sandbox) run(ctx context.Context, command ...string) error {
	return s.start(ctx, s.log, command)
}

func (s *sandbox) output(ctx context.Context, command ...string) (string, error) {
	var output bytes.Buffer
	err := s.start(ctx, &output, command)
	return output.String(), err
}

func (s *sandbox) start(ctx context.Context, output io.Writer, command []string) error {
	_, _ = fmt.Fprintln(s.log, "+", strings.Join(command, " "))
	program, err := s.LookPath(command[0])
	if err != nil {
		return err
	}
	cmd := exec.CommandContext(ctx, program, command[1:]...)
	cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.WaitDelay = "/", output, s.log, 10*time.Second
	cmd.Env = append([]string{"PATH=/usr/sbin:/usr/bin:/sbin:/bin", "HOME=/root", "LC_ALL=C", "DEBIAN_FRONTEND=noninteractive"}, s.env...)
	// As the first process of a namespace, the program takes with it whatever it has started.
	cmd.SysProcAttr = &syscall.SysProcAttr{Chroot: string(s.Root), Cloneflags: unix.CLONE_NEWPID | unix.CLONE_NEWIPC | unix.CLONE_NEWUTS}
	result := make(chan error)
	go func() {
		runtime.LockOSThread() // and never unlocked, so that the thread ends with this function
		for capability := range unix.CAP_LAST_CAP + 1 {
			// An older kernel does not know the latest capabilities.
			if slices.Contains(keptCapabilities, capability) {
				continue
			} else if err := unix.Prctl(unix.PR_CAPBSET_DROP, uintptr(capability), 0, 0, 0); err != nil && !errors.Is(err, unix.EINVAL) {
				result <- err
				return
			}
		}
		result <- cmd.Run()
	}()
	if err := <-result; err != nil {
		return commandError{fmt.Errorf("%s: %w", command[0], err)}
	}
	return nil
}

// commandError is a program's failure, whose cause is in the log.
type commandError struct{ error }

func (e commandError) Unwrap() error { return e.error }
