package commands

import (
	"github.com/spf13/cobra"

	"github.com/gpuwright/gpuwright/internal/cluster/handover"
)

func (a *app) handbackCommand() *cobra.Command {
	options := moveOptions{goal: handover.WithNVIDIA}
	cmd := &cobra.Command{
		Use:   "handback NODE... | --all",
		Short: "Give nodes back to NVIDIA's operator, one at a time",
		Long: "Give nodes back to NVIDIA's operator, one at a time. GPU pods keep running, unless NVIDIA's driver pod has been retired: " +
			"they are then evicted in a maintenance. It is safe to run again.",
		RunE: func(cmd *cobra.Command, args []string) error { return a.move(cmd, args, options) },
	}
	a.addMoveFlags(cmd, &options, "every node that has been taken over")
	return cmd
}
