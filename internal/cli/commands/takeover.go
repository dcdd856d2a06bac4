package commands

import (
	"github.com/spf13/cobra"

	"github.com/gpuwright/gpuwright/internal/cluster/handover"
)

func (a *app) takeoverCommand() *cobra.Command {
	var options moveOptions
	var retire bool
	cmd := &cobra.Command{
		Use:   "takeover NODE... | --all",
		Short: "Move nodes from NVIDIA's operator to gpuwright, one at a time",
		Long: "Move nodes from NVIDIA's operator to gpuwright, one at a time. GPU pods keep running, and NVIDIA's toolkit and driver pods stay.\n\n" +
			"With --retire those go too, in a maintenance that evicts the node's GPU pods. It is safe to run again, and `handback` undoes it.",
		RunE: func(cmd *cobra.Command, args []string) error {
			if options.goal = handover.TakenOver; retire {
				options.goal = handover.Retired
			}
			return a.move(cmd, args, options)
		},
	}
	cmd.Flags().BoolVar(&retire, "retire", false, "also stop NVIDIA's toolkit and driver pods, which evicts the GPU pods")
	a.addMoveFlags(cmd, &options, "every node that NVIDIA's operator serves, or that has been taken over")
	return cmd
}
