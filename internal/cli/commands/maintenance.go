package commands

import (
	"context"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/cli/connect"
	"github.com/gpuwright/gpuwright/internal/cli/gpuadmin"
	"github.com/gpuwright/gpuwright/internal/cli/overview"
)

func (a *app) maintenanceCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "maintenance", Short: "Pause, resume, start or cancel whatever disrupts nodes"}
	cmd.AddCommand(
		a.pauseCommand("pause", "Start no maintenance on any node, and call off drains; work that has begun is finished", true),
		a.pauseCommand("resume", "End that pause", false),
		a.orderCommand("start", "Start the nodes' pending maintenance without waiting for a window; maxUnavailable, a pause and a halt still hold", v1alpha1.OrderStart,
			"%s starts %s as soon as maxUnavailable allows, unless that is paused or halted."),
		a.orderCommand("cancel", "Call off the nodes' pending maintenance, and keep it from starting until `maintenance start`", v1alpha1.OrderCancel,
			"%s stays in service, and does not start %s."),
	)
	return cmd
}

func (a *app) connectInstalled(ctx context.Context) (*connect.Cluster, error) {
	cluster, err := a.connect(ctx)
	if err == nil && cluster.InstalledIn(ctx) == "" {
		err = fmt.Errorf("%w: run `%s`", overview.ErrNotInstalled, a.command("install"))
	}
	return cluster, err
}

func (a *app) pauseCommand(use, short string, pause bool) *cobra.Command {
	return &cobra.Command{Use: use, Short: short, Args: cobra.NoArgs, RunE: func(cmd *cobra.Command, _ []string) error {
		cluster, err := a.connectInstalled(cmd.Context())
		if err != nil {
			return err
		}
		message := fmt.Sprintf("Maintenance is paused by the GPUPolicy %s, until `%s`.", gpuadmin.PausePolicy, a.command("maintenance resume"))
		if pause {
			err = gpuadmin.Pause(cmd.Context(), cluster)
		} else {
			var wasPaused bool
			wasPaused, err = gpuadmin.Resume(cmd.Context(), cluster)
			if message = "Maintenance goes on as the policies say."; !wasPaused {
				message = fmt.Sprintf("Nothing was paused by `maintenance pause`. `%s` names any policy that holds a maintenance back.", a.command("status"))
			}
		}
		if err != nil {
			return err
		}
		return a.print(struct {
			Paused bool `json:"paused"`
		}{pause}, func(p *page) { p.line("%s", message) })
	}}
}

// orderCommand words its result with effect, which takes a node and a purpose.
func (a *app) orderCommand(use, short string, order v1alpha1.MaintenanceOrder, effect string) *cobra.Command {
	var all bool
	cmd := &cobra.Command{Use: use + " NODE...|--all", Short: short, RunE: func(cmd *cobra.Command, nodes []string) error {
		if all == (len(nodes) > 0) {
			return fmt.Errorf("name some nodes or give --all, as in `%s node-1`", cmd.CommandPath())
		}
		cluster, err := a.connectInstalled(cmd.Context())
		if err != nil {
			return err
		}
		results, err := gpuadmin.OrderMaintenance(cmd.Context(), cluster, order, nodes)
		if err != nil {
			return err
		}
		noEffect := len(results) == 0 || !all && slices.ContainsFunc(results, func(result gpuadmin.Ordered) bool { return len(result.Pending) == 0 })
		return problemIf(noEffect, a.print(struct {
			Nodes []gpuadmin.Ordered `json:"nodes"`
		}{results}, func(p *page) {
			if describeOrders(p, results, effect); order == v1alpha1.OrderStart && gpuadmin.Paused(cmd.Context(), cluster) {
				p.line("Maintenance is paused now, so nothing starts before `%s`.", a.command("maintenance resume"))
			}
		}))
	}}
	cmd.Flags().BoolVar(&all, "all", false, "every node that has a maintenance pending")
	return cmd
}

func describeOrders(p *page, results []gpuadmin.Ordered, effect string) {
	if len(results) == 0 {
		p.line("No node has a maintenance pending.")
	}
	for _, result := range results {
		for _, purpose := range result.Pending {
			p.line(effect, result.Node, purpose)
		}
		if result.Working != "" {
			p.line("%s has begun %s, and finishes it.", result.Node, result.Working)
		} else if len(result.Pending) == 0 {
			p.line("%s has no maintenance pending.", result.Node)
		}
	}
}
