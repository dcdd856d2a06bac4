package main

import (
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpuwright/gpuwright/lab/internal/cluster"
	"github.com/gpuwright/gpuwright/lab/internal/progress"
	"github.com/gpuwright/gpuwright/lab/vm"
)

func vmCommand() *cobra.Command {
	var timeout time.Duration
	cmd := passingArguments(&cobra.Command{
		Use:     "vm [--timeout=DURATION] PROGRAM [ARG...]",
		Short:   "Run a static program as root on a real kernel, in a virtual machine with stand-ins for NVIDIA's modules",
		Example: "  lab vm bin/modules.test -test.v",
		Args:    usage(cobra.MinimumNArgs(1)),
		RunE: func(cmd *cobra.Command, args []string) error {
			if timeout <= 0 {
				return fmt.Errorf("--timeout must be positive, not %s", timeout)
			}
			program, err := vm.ReadProgram(args[0], args[1:])
			if err != nil {
				return err
			}
			shared, err := cluster.Cache(progress.New(cmd.ErrOrStderr()))
			if err != nil {
				return err
			}
			machine, err := vm.Prepare(cmd.Context(), shared)
			if err != nil {
				return err
			}
			code, err := machine.Run(cmd.Context(), program, timeout, cmd.OutOrStdout(), cmd.ErrOrStderr())
			if err != nil {
				return err
			}
			return exitCode(code)
		},
	})
	cmd.Flags().DurationVar(&timeout, "timeout", 5*time.Minute, "how long the machine may run, from boot to power-off")
	return cmd
}
