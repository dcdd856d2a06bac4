package node

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/gpuwright/gpuwright/lab/gpusim"
	"github.com/gpuwright/gpuwright/lab/internal/cgroup"
	"github.com/gpuwright/gpuwright/lab/internal/files"
)

const (
	handshakeFD = 3
	toolsMount  = "/opt/lab/bin"
	// shellDir has the shell of a node that lacks one, for Exec alone.
	shellDir = "/opt/lab/shell"
	// writableRoot is the lab's own way to a root that is read-only.
	writableRoot = "/run/lab/disk"
	noPrograms   = unix.MS_NOSUID | unix.MS_NODEV | unix.MS_NOEXEC
)

// kubeletSysctls are the values that a kubelet insists on. They are the host's to set, so the node gets imitations.
var kubeletSysctls = map[string]string{
	"vm/overcommit_memory":      "1",
	"vm/panic_on_oom":           "0",
	"kernel/panic":              "10",
	"kernel/panic_on_oops":      "1",
	"kernel/keys/root_maxkeys":  "1000000",
	"kernel/keys/root_maxbytes": "25000000",
}

// Boot runs as PID 1 of the node's new namespaces. It builds the root file system and becomes systemd.
func (n Node) Boot(ctx context.Context, bootID string) error {
	if os.Getpid() != 1 {
		return errors.New("this command is internal to the lab")
	}
	// The cgroup namespace will belong to this thread alone, which must therefore be the one to mount and to exec.
	runtime.LockOSThread()
	unix.CloseOnExec(handshakeFD)
	if _, err := unix.Read(handshakeFD, make([]byte, 1)); err != nil {
		return fmt.Errorf("wait for the supervisor: %w", err)
	}
	if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
		return fmt.Errorf("keep the node's mounts from the host: %w", err)
	}
	hierarchies, err := cgroup.Hierarchies()
	if err != nil {
		return err
	}
	if err := errors.Join(unix.Unshare(unix.CLONE_NEWCGROUP), unix.Sethostname([]byte(n.Spec.Name))); err != nil {
		return fmt.Errorf("set up the node's namespaces: %w", err)
	}

	m := &mounter{root: n.path(rootDir)}
	n.mountDisk(m)
	mountKernel(m)
	if m.err != nil {
		return m.err
	}
	if err := gpusim.Boot(ctx, n.path(gpuDir), m.root); err != nil {
		return fmt.Errorf("set up the simulated hardware: %w", err)
	}
	if err := n.labelBoot(ctx, m.root); err != nil {
		return err
	}
	n.mountSecurityModule(m)
	n.shieldSysctls(m, bootID)
	mountCgroups(m, hierarchies)
	n.restrictRoot(m)
	n.mountPrograms(m)
	if m.err != nil {
		return m.err
	}
	if err := enterRoot(m.root); err != nil {
		return fmt.Errorf("change to the node's root: %w", err)
	}
	// The variable keeps systemd's shutdown away from the host's disks.
	const systemd = "/usr/lib/systemd/systemd"
	return fmt.Errorf("run systemd: %w", unix.Exec(systemd, []string{systemd}, []string{"container=" + cmp.Or(n.layout().container, "lab")}))
}

func (n Node) mountDisk(m *mounter) {
	m.mount("overlay", "/", 0, fmt.Sprintf("lowerdir=%s,upperdir=%s,workdir=%s",
		strings.Join(n.Parts.NodeLayers(n.Spec.Containerd), ":"), n.path(upperDir), n.path(workDir)))
	if m.err != nil {
		m.err = fmt.Errorf("%w (if %s is itself on an overlay, set LAB_STATE_DIR to a directory that is not)", m.err, n.Dir)
	}
	m.bind(n.path(varDir), "/var")
	m.mkdir(toolsMount)
	m.bind(n.ToolsDir, toolsMount)
	m.makeReadOnly(toolsMount)
	m.mount("tmpfs", "/run", noPrograms, "mode=755") // noexec, as on Ubuntu
	m.mount("tmpfs", "/tmp", unix.MS_NOSUID|unix.MS_NODEV, "mode=1777")
}

// restrictRoot comes after the first boot has installed the driver.
func (n Node) restrictRoot(m *mounter) {
	l := n.layout()
	for _, rule := range l.mounts {
		m.mkdir(rule.dir)
		m.bind(filepath.Join(m.root, rule.dir), rule.dir)
		if rule.noexec {
			m.setFlags(rule.dir, noPrograms)
		} else {
			m.setFlags(rule.dir, 0)
		}
	}
	if l.readOnlyRoot {
		m.mkdir(writableRoot)
		m.do("bind the root to", writableRoot, func(path string) error { return unix.Mount(m.root, path, "", unix.MS_BIND, "") })
		m.makeReadOnly("/")
	}
}

func mountKernel(m *mounter) {
	m.mount("proc", "/proc", noPrograms, "")
	m.mount("sysfs", "/sys", noPrograms|unix.MS_RDONLY, "")

	// The kernel lets a pod with `hostUsers: false` mount proc and sysfs only if the node has one of each with no file covered.
	// The node's /dev hides these two from all else.
	m.mount("proc", "/dev/uncovered-proc", noPrograms, "")
	m.mount("sysfs", "/dev/uncovered-sys", noPrograms|unix.MS_RDONLY, "")

	// A /dev of its own, so that not even a privileged pod is given the host's devices.
	m.mount("tmpfs", "/dev", unix.MS_NOSUID, "mode=755")
	for name, number := range map[string]uint64{
		"null": unix.Mkdev(1, 3), "zero": unix.Mkdev(1, 5), "full": unix.Mkdev(1, 7),
		"random": unix.Mkdev(1, 8), "urandom": unix.Mkdev(1, 9), "tty": unix.Mkdev(5, 0),
	} {
		m.do("make", "/dev/"+name, func(path string) error {
			return errors.Join(unix.Mknod(path, unix.S_IFCHR, int(number)), os.Chmod(path, 0o666))
		})
	}
	m.mount("devpts", "/dev/pts", unix.MS_NOSUID|unix.MS_NOEXEC, "newinstance,ptmxmode=666,mode=620,gid=5")
	m.symlink("/dev/ptmx", "pts/ptmx")
	m.symlink("/dev/kmsg", "null")
	m.symlink("/dev/console", "null")
}

// shieldSysctls leaves only the settings of the node's own network namespace writable.
func (n Node) shieldSysctls(m *mounter, bootID string) {
	for _, path := range []string{"/proc/sys", "/proc/sys/net"} {
		m.bind(filepath.Join(m.root, path), path)
	}
	m.makeReadOnly("/proc/sys")
	const sysrq = "/proc/sysrq-trigger"
	if _, err := os.Stat(sysrq); err == nil {
		m.bind(filepath.Join(m.root, sysrq), sysrq)
		m.makeReadOnly(sysrq)
	}

	imitate := func(name, value string) {
		tree := files.NewTree(n.path(sysctlDir))
		tree.Write(name, value+"\n", 0o644)
		m.err = errors.Join(m.err, tree.Err())
		m.bind(filepath.Join(n.path(sysctlDir), name), "/proc/sys/"+name)
	}
	for name, value := range kubeletSysctls {
		imitate(name, value)
	}
	imitate("kernel/random/boot_id", bootID)
	kernel, err := gpusim.Kernel(n.path(gpuDir))
	m.err = errors.Join(m.err, err)
	imitate("kernel/osrelease", kernel)
}

// mountCgroups gives the node the host's hierarchies, each rooted at the node's own cgroup.
func mountCgroups(m *mounter, hierarchies []cgroup.Hierarchy) {
	if hierarchies[0].Dir != cgroup.Root {
		m.mount("tmpfs", cgroup.Root, noPrograms, "mode=755")
	}
	for _, h := range hierarchies {
		switch {
		case h.Controllers == "":
			m.mount("cgroup2", h.Dir, noPrograms, "")
		case strings.HasPrefix(h.Controllers, "name="):
			m.mount("cgroup", h.Dir, noPrograms, "none,"+h.Controllers)
		default:
			m.mount("cgroup", h.Dir, noPrograms, h.Controllers)
		}
		if controllers := strings.Split(h.Controllers, ","); len(controllers) > 1 {
			for _, controller := range controllers {
				m.symlink(filepath.Join(cgroup.Root, controller), filepath.Base(h.Dir))
			}
		}
	}
}

func enterRoot(root string) error {
	if err := os.Chdir(root); err != nil {
		return err
	}
	// This stacks the old root on top of the new one, from where it can be detached.
	if err := unix.PivotRoot(".", "."); err != nil {
		return err
	}
	if err := unix.Unmount(".", unix.MNT_DETACH); err != nil {
		return err
	}
	if err := os.Chdir("/"); err != nil {
		return err
	}
	return unix.Mount("", "/", "", unix.MS_REC|unix.MS_SHARED, "") // Mount propagation to pods needs it.
}
