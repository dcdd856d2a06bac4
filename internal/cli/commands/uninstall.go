package commands

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/base/text"
	"github.com/gpuwright/gpuwright/internal/cli/connect"
	"github.com/gpuwright/gpuwright/internal/cli/install"
	"github.com/gpuwright/gpuwright/internal/cluster/apiclient"
	"github.com/gpuwright/gpuwright/internal/cluster/gpupods"
	"github.com/gpuwright/gpuwright/internal/cluster/teardown"
)

// uninstallation is what `gpuwright uninstall -o json` prints.
type uninstallation struct {
	DryRun bool `json:"dryRun"`
	// InUseBy lists the pods that have GPUs from gpuwright. Refused is true if they have stopped, or would stop, the uninstall.
	InUseBy []string `json:"inUseBy"`
	Refused bool     `json:"refused"`
	teardown.Result
}

type uninstallOptions struct {
	dryRun, force bool
	timeout       time.Duration
}

func (a *app) uninstallCommand() *cobra.Command {
	var options uninstallOptions
	cmd := &cobra.Command{
		Use:   "uninstall",
		Short: "Remove gpuwright, and undo its changes to hosts and Nodes",
		Long:  "Remove gpuwright, undo its changes to hosts and Nodes, and list whatever remains. It stops no pod of yours, and is safe to run again.",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return a.uninstall(cmd.Context(), options) },
	}
	cmd.Flags().BoolVar(&options.dryRun, "dry-run", false, "only list what would be removed")
	cmd.Flags().BoolVar(&options.force, "force", false, "go on although pods have GPUs; they keep them until they stop")
	cmd.Flags().DurationVar(&options.timeout, "timeout", teardown.DefaultPatience, "how long to wait for a node that does not answer")
	return cmd
}

func (a *app) uninstall(ctx context.Context, options uninstallOptions) error {
	cluster, err := a.connect(ctx)
	if err != nil {
		return err
	}
	release, err := install.Open(ctx, cluster)
	if err != nil {
		return err
	}
	result := uninstallation{DryRun: options.dryRun, InUseBy: []string{}, Result: teardown.Result{Removed: []teardown.Item{}, Remaining: []teardown.Item{}}}
	users, err := gpuUsers(ctx, cluster)
	if err != nil {
		return err
	}
	busy := map[string]bool{}
	for i := range users {
		result.InUseBy, busy[users[i].Spec.NodeName] = append(result.InUseBy, gpupods.Name(&users[i])), true
	}
	if result.Refused = len(result.InUseBy) > 0 && !options.force; !result.Refused || options.dryRun {
		run := &teardown.Teardown{Client: cluster, Namespace: cluster.Namespace, Patience: options.timeout, DryRun: options.dryRun, Busy: busy, Progress: func(doing string) {
			if !options.dryRun {
				a.progress("%s", text.Sentence(doing))
			}
		}}
		if err := release.Uninstall(ctx, run); err != nil {
			return fmt.Errorf("%w; correct that and run this command again", err)
		}
		result.Result = run.Result
	}
	unfinished := slices.ContainsFunc(result.Remaining, func(item teardown.Item) bool { return item.NeedsAction })
	return problemIf(result.Refused || unfinished, a.print(result, result.describe))
}

// gpuUsers leaves out nodes whose GPUs are another plugin's, since an uninstall changes nothing for their pods.
func gpuUsers(ctx context.Context, cluster *connect.Cluster) ([]corev1.Pod, error) {
	var gpuNodes v1alpha1.GPUNodeList
	if err := cluster.List(ctx, &gpuNodes); err != nil || len(gpuNodes.Items) == 0 {
		return nil, apiclient.IgnoreAbsent(err)
	}
	ours := map[string]bool{}
	for i := range gpuNodes.Items {
		ours[gpuNodes.Items[i].Name] = len(gpuNodes.Items[i].Status.HostChanges) > 0 && !gpuNodes.Items[i].Status.StandsAside()
	}
	pods, err := gpupods.GPUPods(ctx, cluster, "")
	return slices.DeleteFunc(pods, func(pod corev1.Pod) bool { return !ours[pod.Spec.NodeName] }), err
}

func (u uninstallation) describe(p *page) {
	removed, remaining := "Removed:", "Remaining:"
	if u.DryRun {
		removed, remaining = "Would remove:", "Would remain:"
	}
	describeItems(p, removed, u.Removed)
	describeItems(p, remaining, u.Remaining)
	switch {
	case u.Refused:
		p.line("Nothing was removed, because GPUs are in use by %s.", text.Some(u.InUseBy))
		p.line("Stop those pods, or pass --force: they then keep their GPUs, but cannot restart.")
	case len(u.Removed) == 0:
		p.line("gpuwright is not installed; there is nothing to remove.")
	}
}

// describeItems says each thing once, for all the nodes that it holds for.
func describeItems(p *page, title string, items []teardown.Item) {
	if len(items) == 0 {
		return
	}
	var grouped groups
	for _, item := range items {
		grouped.add(item.Node, item.What, item.Why)
	}
	p.line("%s", title)
	for _, group := range grouped.ordered {
		line := group.lines[0]
		if group.subjects[0] != "" {
			line = "on " + text.Some(group.subjects) + ": " + line
		}
		if why := group.lines[1]; why != "" {
			line += " (" + why + ")"
		}
		p.line("  %s", line)
	}
}
