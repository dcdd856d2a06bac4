package commands

import (
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/base/text"
	"github.com/gpuwright/gpuwright/internal/cli/overview"
	"github.com/gpuwright/gpuwright/internal/cli/preview"
	"github.com/gpuwright/gpuwright/internal/cli/userfile"
)

func (a *app) previewCommand() *cobra.Command {
	var files, remove []string
	cmd := &cobra.Command{
		Use:   "preview [-f FILE] [--delete POLICY]",
		Short: "Show what applying or deleting GPUPolicies would disrupt",
		Long:  "Show which nodes would reload their driver, and which pods would have to go, if these GPUPolicies were applied or deleted.\nIt changes nothing.",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if len(files)+len(remove) == 0 {
				return errors.New("name a file of GPUPolicies with -f, or a policy with --delete")
			}
			policies, err := a.readPolicies(files)
			if err != nil {
				return err
			}
			cluster, err := a.connect(cmd.Context())
			if err != nil {
				return err
			}
			if cluster.InstalledIn(cmd.Context()) == "" {
				return fmt.Errorf("%w, so a policy would do nothing: run `gpuwright install`", overview.ErrNotInstalled)
			}
			result, err := preview.Of(cmd.Context(), cluster, policies, remove)
			if err != nil {
				return err
			}
			problem := slices.ContainsFunc(result.Nodes, func(node preview.Node) bool { return node.Problem != nil })
			return problemIf(problem, a.print(result, func(p *page) { describePreview(p, result) }))
		},
	}
	cmd.Flags().StringArrayVarP(&files, "filename", "f", nil, "a file with GPUPolicies to apply, or - for stdin")
	cmd.Flags().StringArrayVar(&remove, "delete", nil, "a GPUPolicy to delete")
	a.addOutputFlag(cmd)
	return cmd
}

func (a *app) readPolicies(files []string) (all []v1alpha1.GPUPolicy, err error) {
	for _, name := range files {
		var policies []v1alpha1.GPUPolicy
		content, err := userfile.Read(name, a.stdin)
		if err == nil {
			policies, err = preview.Parse(content)
		}
		if err != nil {
			return nil, fmt.Errorf("cannot read policies from %s: %w", name, err)
		}
		all = append(all, policies...)
	}
	return all, nil
}

func describePreview(p *page, result *preview.Preview) {
	var effects groups
	reloads, splits := 0, 0
	for _, node := range result.Nodes {
		var lines []string
		if change := node.Driver; change != nil {
			reloads++
			lines = describeDriverChange(change)
		}
		if len(node.Hide) > 0 {
			lines = append(lines, fmt.Sprintf("Hides GPUs %v. Pods that have them keep them.", node.Hide))
		}
		if len(node.Offer) > 0 {
			lines = append(lines, fmt.Sprintf("Offers GPUs %v again.", node.Offer))
		}
		if len(node.Reshare) > 0 {
			lines = append(lines, fmt.Sprintf("Offers GPUs %v in another way. Pods that have them keep them.", node.Reshare))
		}
		if change := node.MIG; change != nil {
			splits++
			lines = append(lines, fmt.Sprintf("Changes the MIG layout of GPUs %v, if it fits them.", change.Indices))
			for _, line := range describeDrain(change.Drain, change.Pods) {
				lines = append(lines, "If it has one of them: "+line)
			}
		}
		if node.Problem != nil {
			lines = append(lines, fmt.Sprintf("%s: %s", node.Problem.Reason, node.Problem.Message))
		}
		effects.add(node.Name, lines...)
	}
	p.line("%d of %s would be taken out of service in turn.", reloads, text.Count(len(result.Nodes)+result.Unchanged, "GPU node"))
	if splits > 0 {
		p.line("On %s, some GPUs would be taken out of service for a MIG change.", text.Count(splits, "node"))
	}
	effects.describe(p)
}

func describeDriverChange(change *preview.DriverChange) []string {
	lines := []string{fmt.Sprintf("Changes driver %s to %s.", change.From, change.To)}
	if change.From == change.To {
		lines[0] = fmt.Sprintf("Reloads driver %s with other settings.", change.To)
	}
	return append(lines, describeDrain(change.Drain, change.Pods)...)
}

func describeDrain(mode v1alpha1.DrainMode, pods []preview.Pod) (lines []string) {
	for _, pod := range pods {
		switch {
		case mode == v1alpha1.DrainWait:
			lines = append(lines, "Waits for "+pod.Name+" to end.")
		case pod.Bare:
			lines = append(lines, "Evicts "+pod.Name+", which no controller would replace.")
		default:
			lines = append(lines, "Evicts "+pod.Name+".")
		}
	}
	return lines
}
