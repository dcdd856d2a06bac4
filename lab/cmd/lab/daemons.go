package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/gpuwright/gpuwright/lab/internal/cluster"
	"github.com/gpuwright/gpuwright/lab/internal/node"
	"github.com/gpuwright/gpuwright/lab/internal/proc"
)

// daemonCommands are how the lab runs its own program in other processes and namespaces.
func daemonCommands() []*cobra.Command {
	return []*cobra.Command{
		hidden(proc.LaunchCommand, cobra.MinimumNArgs(1), func(_ context.Context, args []string) error {
			return proc.Launch(args)
		}),
		hidden(cluster.HubCommand, cobra.ExactArgs(1), func(ctx context.Context, args []string) error {
			return cluster.ServeHub(ctx, args[0])
		}),
		hidden(node.SuperviseCommand, cobra.ExactArgs(1), func(ctx context.Context, args []string) error {
			n, err := node.Load(args[0])
			if err != nil {
				return err
			}
			return n.Supervise(ctx)
		}),
		hidden(node.BootCommand, cobra.ExactArgs(2), func(ctx context.Context, args []string) error {
			n, err := node.Load(args[0])
			if err != nil {
				return err
			}
			return n.Boot(ctx, args[1])
		}),
	}
}

func hidden(name string, valid cobra.PositionalArgs, do func(context.Context, []string) error) *cobra.Command {
	return &cobra.Command{
		Use:                name,
		Hidden:             true,
		DisableFlagParsing: true,
		Args:               valid,
		RunE:               func(cmd *cobra.Command, args []string) error { return do(cmd.Context(), args) },
	}
}
