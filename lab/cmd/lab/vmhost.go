package main

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpuwright/gpuwright/lab/internal/cluster"
	"github.com/gpuwright/gpuwright/lab/internal/progress"
	"github.com/gpuwright/gpuwright/lab/internal/spec"
	"github.com/gpuwright/gpuwright/lab/vm"
)

func vmHostCommand() *cobra.Command {
	cmd := passingArguments(&cobra.Command{
		Use:     "vm-host [--security=apparmor|selinux] [--timeout=DURATION] PROGRAM [ARG...]",
		Short:   "Run a static program or a script as a service on a fresh Debian, in a virtual machine that can host a lab",
		Example: "  lab vm-host --security=selinux bin/lab up n1",
		Args:    usage(cobra.MinimumNArgs(1)),
		PreRun:  useStandardUmask,
	})
	kubernetes := kubernetesFlag(cmd)
	security := cmd.Flags().String("security", string(spec.AppArmor), "the security module that confines pods: apparmor or selinux")
	timeout := cmd.Flags().Duration("timeout", 2*time.Hour, "how long the machine may run, from boot to power-off")
	// The machine has labs of its own, but asks the same of this one: root on x86-64.
	cmd.RunE = withLab(func(ctx context.Context, _ cluster.Lab, args []string) error {
		if *timeout <= 0 {
			return fmt.Errorf("--timeout must be positive, not %s", *timeout)
		}
		module, err := spec.ParseSecurityModule(*security)
		if err != nil {
			return err
		}
		release, err := kubernetes()
		if err != nil {
			return err
		}
		program, err := vm.ReadProgram(args[0], args[1:])
		if err != nil {
			return err
		}
		shared, err := cluster.Cache(progress.New(cmd.ErrOrStderr()))
		if err != nil {
			return err
		}
		host, err := vm.PrepareHost(ctx, shared, release, module)
		if err != nil {
			return err
		}
		code, err := host.Run(ctx, program, *timeout, cmd.OutOrStdout(), cmd.ErrOrStderr())
		if err != nil {
			return err
		}
		return exitCode(code)
	})
	return cmd
}
