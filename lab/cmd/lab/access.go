package main

import (
	"context"
	"os"

	"github.com/spf13/cobra"

	"github.com/gpuwright/gpuwright/lab/gpusim"
	"github.com/gpuwright/gpuwright/lab/internal/cluster"
)

func runCommand() *cobra.Command {
	return passingArguments(&cobra.Command{
		Use:     "run -- COMMAND...",
		Short:   "Run a command in the lab's network, with kubectl, helm and gpuwright on PATH",
		Example: "  lab run -- kubectl get nodes",
		Args:    usage(cobra.MinimumNArgs(1)),
		RunE:    withLab(func(_ context.Context, lab cluster.Lab, args []string) error { return lab.Run(args) }),
	})
}

func execCommand() *cobra.Command {
	return passingArguments(&cobra.Command{
		Use:     "exec NODE -- COMMAND...",
		Short:   "Run a command in a node",
		Example: "  lab exec n1 -- nvidia-smi -L",
		Args: usage(func(cmd *cobra.Command, args []string) error {
			return cobra.MinimumNArgs(1)(cmd, afterNode(args))
		}),
		RunE: withLab(func(ctx context.Context, lab cluster.Lab, args []string) error {
			n, err := lab.Node(args[0])
			if err != nil {
				return err
			}
			code, err := n.Exec(ctx, afterNode(args))
			if err != nil {
				return err
			}
			return exitCode(code)
		}),
	})
}

func gpuCommand() *cobra.Command {
	return passingArguments(&cobra.Command{
		Use:     "gpu NODE WORDS...",
		Short:   "Inspect or break a node's simulated GPUs",
		Long:    "Inspect or break a node's simulated GPUs.\n\n" + gpusim.ControlUsage,
		Example: "  lab gpu n1 0 lost",
		Args:    usage(cobra.MinimumNArgs(2)),
		RunE: withLab(func(ctx context.Context, lab cluster.Lab, args []string) error {
			n, err := lab.Node(args[0])
			if err != nil {
				return err
			}
			return n.ControlGPUs(ctx, args[1:], os.Stdout)
		}),
	})
}

func mirrorCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "mirror NODE on|off|sign-in|status",
		Short:   "Set how the public package mirror answers a node, or count the node's requests since then",
		Example: "  lab mirror n1 off",
		Args:    usage(cobra.ExactArgs(2)),
		RunE: withLab(func(_ context.Context, lab cluster.Lab, args []string) error {
			return lab.ControlMirror(args[0], args[1], os.Stdout)
		}),
	}
}

// passingArguments leaves all that follows the first argument unparsed, flags too.
func passingArguments(cmd *cobra.Command) *cobra.Command {
	cmd.Flags().SetInterspersed(false)
	cmd.DisableFlagsInUseLine = true
	return cmd
}

// afterNode returns the command in NODE [--] COMMAND...
func afterNode(args []string) []string {
	if len(args) > 1 && args[1] == "--" {
		return args[2:]
	}
	return args[min(1, len(args)):]
}
