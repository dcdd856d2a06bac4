package node

import (
	"context"
	"errors"
	"path/filepath"

	"github.com/gpuwright/gpuwright/lab/internal/selinux"
	"github.com/gpuwright/gpuwright/lab/internal/spec"
)

// mountSecurityModule shows the node the kernel's security module, so that its runtime confines pods.
func (n Node) mountSecurityModule(m *mounter) {
	switch n.Security {
	case spec.AppArmor:
		m.mount("securityfs", "/sys/kernel/security", noPrograms, "")
	case spec.SELinux:
		for _, dir := range []string{"/sys/fs/selinux", "/etc/selinux"} {
			m.mkdir(dir)
			m.bind(dir, dir)
		}
	}
}

// labelDisk gives a new node's own files the SELinux labels of their paths in the node. Its layers come labeled.
func (n Node) labelDisk(ctx context.Context) error {
	if n.Security != spec.SELinux {
		return nil
	}
	return errors.Join(selinux.Label(ctx, "/", n.path(upperDir), "/"), selinux.Label(ctx, "/", n.Dir, "/"+varDir))
}

// labelBoot does for what a boot has made what udev and the driver's packages would.
func (n Node) labelBoot(ctx context.Context, root string) error {
	if n.Security != spec.SELinux {
		return nil
	}
	return selinux.Label(ctx, "/", root, "/dev", "/run", "/tmp", filepath.Join("/", n.layout().driver.LibDir))
}
