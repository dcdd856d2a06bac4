// Package selinux labels files by Debian's SELinux policy. It needs root, and no SELinux in the running kernel.
package selinux

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"syscall"
)

const fileContexts = "/etc/selinux/default/contexts/files/file_contexts"

// Label labels dirs below root as if root were /. It uses the setfiles and the policy of system, a directory that holds root.
func Label(ctx context.Context, system, root string, dirs ...string) error {
	args := []string{"-F", "-m"}
	if root != "/" { // which setfiles refuses
		args = append(args, "-r", root)
	}
	args = append(args, fileContexts)
	for _, dir := range dirs {
		args = append(args, filepath.Join(root, dir))
	}
	cmd := exec.CommandContext(ctx, "/usr/sbin/setfiles", args...)
	cmd.Dir, cmd.SysProcAttr = "/", &syscall.SysProcAttr{Chroot: system}
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("label %s for SELinux: %w\n%s", root, err, output)
	}
	return nil
}
