package vm

import (
	"context"
	_ "embed" // for the policy module
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/gpuwright/gpuwright/lab/internal/cache"
	"github.com/gpuwright/gpuwright/lab/internal/parts"
	"github.com/gpuwright/gpuwright/lab/internal/selinux"
)

//go:embed lab.cil
var policyModule []byte

// selinuxPolicy holds /etc/selinux with Debian's policy and the lab's module. An emulated guest would take many minutes to compile it.
func selinuxPolicy(debian parts.DebianHost) cache.Entry {
	return cache.Entry{
		Name:   "vm-selinux",
		Task:   "compiling Debian's SELinux policy with the lab's module",
		Inputs: []string{debian.Root(), string(policyModule)},
		Build: func(ctx context.Context, job *cache.Job) error {
			root := filepath.Join(job.Scratch, "root")
			if err := runTool(ctx, "cp", "--archive", debian.Root(), root); err != nil {
				return err
			}
			if err := os.WriteFile(filepath.Join(root, "lab.cil"), policyModule, 0o644); err != nil {
				return err
			}
			if err := job.Command(ctx, "chroot", root, "/usr/sbin/semodule", "--noreload", "--install=/lab.cil").Run(); err != nil {
				return fmt.Errorf("semodule: %w", err)
			}
			return errors.Join(
				os.Mkdir(filepath.Join(job.Out, "etc"), 0o755),
				os.Rename(filepath.Join(root, "etc/selinux"), filepath.Join(job.Out, "etc/selinux")),
			)
		},
	}
}

// labelFiles labels the system, and then each layer of a node's root as a root of its own.
func (h Host) labelFiles(ctx context.Context, system string) error {
	for _, root := range append([]string{"/"}, h.settings.Parts.AllNodeLayers()...) {
		if err := selinux.Label(ctx, system, root, "/"); err != nil {
			return err
		}
	}
	return nil
}
