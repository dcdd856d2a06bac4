package commands

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/base/text"
	"github.com/gpuwright/gpuwright/internal/cli/overview"
	"github.com/gpuwright/gpuwright/internal/cli/preview"
	"github.com/gpuwright/gpuwright/internal/cli/userfile"
	"github.com/gpuwright/gpuwright/internal/model/operation"
)

func (a *app) previewCommand() *cobra.Command {
	var files, remove []string
	cmd := &cobra.Command{
		Use:   "preview [-f FILE] [--delete POLICY]",
		Short: "Show what applying or deleting GPUPolicies would disrupt",
		Long:  "Show which nodes would be changed, restarted or repaired, and which pods would have to go, if these GPUPolicies were applied or deleted.\nChanges that are pending already are shown too, and other kinds in the file are passed over. It changes nothing.",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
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
			problem := slices.ContainsFunc(result.Nodes, func(node preview.Node) bool { return len(node.Problems) > 0 })
			return problemIf(problem, a.print(result, func(p *page) { describePreview(p, result) }))
		},
	}
	cmd.Flags().StringArrayVarP(&files, "filename", "f", nil, "a file with GPUPolicies to apply, or - for stdin")
	cmd.Flags().StringArrayVar(&remove, "delete", nil, "a GPUPolicy to delete")
	return cmd
}

func (a *app) readPolicies(files []string) (all []v1alpha1.GPUPolicy, err error) {
	for _, name := range files {
		var policies []v1alpha1.GPUPolicy
		content, err := userfile.ReadYAML(userfile.MaxSize, name, a.stdin)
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
	whole, partly, restarted := 0, 0, 0
	for _, node := range result.Nodes {
		switch {
		case slices.ContainsFunc(node.Operations, func(op preview.Operation) bool { return op.WholeNode }):
			whole++
		case slices.ContainsFunc(node.Operations, func(op preview.Operation) bool { return len(op.GPUs) > 0 }):
			partly++
		case len(node.Operations) > 0:
			restarted++
		}
		effects.add(node.Name, describeEffect(&node)...)
	}
	fate := "taken out of service"
	if partly+restarted > 0 {
		fate = "disrupted"
	}
	p.line("%d of %s would be %s in turn.", whole+partly+restarted, text.Count(len(result.Nodes)+result.Unchanged, "GPU node"), fate)
	if partly > 0 {
		p.line("On %s, only some GPUs would be out of service.", text.Count(partly, "node"))
	}
	if restarted > 0 {
		p.line("On %s, only the runtime would restart.", text.Count(restarted, "node"))
	}
	for _, name := range result.Unmatched {
		p.line("The policy %s matches no GPU node.", name)
	}
	effects.describe(p)
}

func describeEffect(node *preview.Node) (lines []string) {
	for _, op := range node.Operations {
		if lines = append(lines, op.Summary); op.Waits != "" {
			lines = append(lines, "  "+op.Waits+".")
		}
		for _, pod := range op.Pods {
			lines = append(lines, "  "+describeFate(pod))
		}
	}
	if len(node.Hide) > 0 {
		lines = append(lines, fmt.Sprintf("Hides %s. Running pods are not disturbed.", text.GPUs(node.Hide)))
	}
	if len(node.Offer) > 0 {
		lines = append(lines, fmt.Sprintf("Offers %s again.", text.GPUs(node.Offer)))
	}
	for _, change := range node.OfferChanges {
		line := fmt.Sprintf("%s: %s → %s.", text.GPUs(change.GPUs), change.From, change.To)
		if !slices.ContainsFunc(node.Operations, func(op preview.Operation) bool {
			return op.WholeNode || slices.ContainsFunc(op.GPUs, func(index int32) bool { return slices.Contains(change.GPUs, index) })
		}) {
			line += " Running pods are not disturbed."
		}
		lines = append(lines, line)
	}
	for _, problem := range node.Problems {
		lines = append(lines, fmt.Sprintf("%s: %s", problem.Reason, problem.Message))
	}
	return lines
}

func describeFate(pod preview.Pod) string {
	line := "Evicts " + pod.Name
	switch {
	case pod.Fate == operation.Awaited:
		line = "Waits for " + pod.Name + " to end"
	case pod.Fate == operation.Spared:
		line = "Spares " + pod.Name + " (" + pod.SparedBy + "), which blocks the drain while it runs"
	case pod.Bare:
		line += ", which no controller would replace"
	}
	if pod.After != "" {
		line += ", unless it ends within " + pod.After
	}
	if pod.Unsure {
		line += ", if it has one of those GPUs"
	}
	if pod.Budget != "" {
		line += ". The disruption budget " + pod.Budget + " forbids that now, and would block the drain"
	}
	return line + "."
}
