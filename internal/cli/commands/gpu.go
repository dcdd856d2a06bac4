package commands

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/cli/gpuadmin"
	"github.com/gpuwright/gpuwright/internal/model/findings"
)

func (a *app) gpuCommand() *cobra.Command {
	var note string
	var timeout time.Duration
	subcommand := func(use, short string, edit func(*v1alpha1.GPUOrder)) *cobra.Command {
		cmd := &cobra.Command{
			Use:   use + " NODE GPU...",
			Short: short,
			Long:  short + ".\n\nA GPU is an index, a UUID, a PCI address, a serial number, or all.",
			RunE: func(cmd *cobra.Command, args []string) error {
				if len(args) < 2 {
					return fmt.Errorf("name a node and a GPU, as in `%s node-1 3`", cmd.CommandPath())
				}
				if utf8.RuneCountInString(note) > gpuadmin.MaxNote {
					return fmt.Errorf("--note may have %d characters", gpuadmin.MaxNote)
				}
				return a.giveOrder(cmd.Context(), args[0], args[1:], timeout, edit)
			},
		}
		cmd.Flags().DurationVar(&timeout, "timeout", time.Minute, "how long to wait for the node's agent")
		return cmd
	}
	withdraw := subcommand("withdraw", "Keep GPUs from new pods and from repair; pods that have them keep them", func(o *v1alpha1.GPUOrder) {
		o.Withdrawn, o.Note = true, cmp.Or(note, o.Note)
	})
	withdraw.Flags().StringVar(&note, "note", "", "why, for whoever looks at the node next")

	cmd := &cobra.Command{Use: "gpu", Short: "Withdraw single GPUs by hand, clear their faults, or show their history"}
	cmd.AddCommand(withdraw, a.historyCommand(), subcommand("clear", "Forget GPUs' faults, repairs and withdrawal, and offer them if they are well", func(o *v1alpha1.GPUOrder) {
		*o = v1alpha1.GPUOrder{UUID: o.UUID, Cleared: rand.Text()}
	}))
	return cmd
}

func (a *app) giveOrder(ctx context.Context, node string, names []string, timeout time.Duration, edit func(*v1alpha1.GPUOrder)) error {
	cluster, err := a.connect(ctx)
	if err != nil {
		return err
	}
	gpuNode, indices, err := gpuadmin.Give(ctx, cluster, node, names, edit)
	if err != nil {
		return err
	}
	if gpuNode, err = gpuadmin.Await(ctx, cluster, gpuNode, timeout); errors.Is(err, gpuadmin.ErrNotSeen) {
		return fmt.Errorf("the order is stored, and the agent of %s has not acted on it in %s. It will when it runs: see `%s`", node, timeout, a.command("status"))
	} else if err != nil {
		return err
	}
	result := struct {
		Node string         `json:"node"`
		GPUs []v1alpha1.GPU `json:"gpus"`
	}{Node: node}
	stillFaulty := false
	for _, at := range indices {
		if at < len(gpuNode.Status.GPUs) {
			result.GPUs = append(result.GPUs, gpuNode.Status.GPUs[at])
			stillFaulty = stillFaulty || gpuNode.Status.GPUs[at].State == v1alpha1.GPUUnhealthy
		}
	}
	return problemIf(stillFaulty, a.print(result, func(p *page) {
		for _, gpu := range result.GPUs {
			p.line("GPU %d (%s) of %s is %s.", gpu.Index, gpu.PCIAddress, node, gpu.State)
			if problem := cmp.Or(gpu.Problem, gpuNode.Status.Blocker); problem != nil && gpu.State == v1alpha1.GPUUnhealthy {
				p.line("  %s: %s", problem.Reason, findings.Explain(findings.New(problem.Reason, "GPU %d (%s): %s", gpu.Index, gpu.PCIAddress, problem.Evidence)).OnNode(node).Message)
			}
		}
	}))
}
