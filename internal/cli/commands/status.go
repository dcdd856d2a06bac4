package commands

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/base/text"
	"github.com/gpuwright/gpuwright/internal/base/version"
	"github.com/gpuwright/gpuwright/internal/cli/connect"
	"github.com/gpuwright/gpuwright/internal/cli/overview"
	"github.com/gpuwright/gpuwright/internal/model/findings"
)

const (
	// defaultTimeout allows for a driver to be built.
	defaultTimeout = 15 * time.Minute
	// statusPatience outlasts the agent's longest pause between tries, so a fix made just before is seen.
	statusPatience = 75 * time.Second
	// mostRows fit on a screen. A larger cluster gets a row for each kind of node, and a few examples of each cause.
	mostRows, mostExamples = 40, 3
)

func (a *app) statusCommand() *cobra.Command {
	var wait, all bool
	var timeout time.Duration
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Show each GPU node: ready, or the cause and its fix",
		Long: "Show each GPU node: ready, or the cause and its fix, and how far each rollout has come.\n" +
			"Above 40 nodes it counts those that are alike, and gives a few examples of each cause.",
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			cluster, err := a.connect(cmd.Context())
			if err != nil {
				return err
			}
			var state *overview.Overview
			if wait {
				state, err = a.waitFor(cmd.Context(), cluster, timeout, statusPatience, func(*overview.Overview) {})
			} else {
				state, err = overview.Collect(cmd.Context(), cluster, cluster.Namespace)
			}
			if err != nil {
				return err
			}
			return a.printStatus(state, all)
		},
	}
	cmd.Flags().BoolVar(&wait, "wait", false, "wait until all is ready, or only failures have been left for 75 s")
	cmd.Flags().BoolVar(&all, "all", false, fmt.Sprintf("show every node and every cause, also with more than %d nodes", mostRows))
	cmd.Flags().DurationVar(&timeout, "timeout", defaultTimeout, "how long to wait")
	return cmd
}

func (a *app) waitFor(ctx context.Context, cluster *connect.Cluster, timeout, patience time.Duration, judge func(*overview.Overview)) (*overview.Overview, error) {
	waiter := overview.Waiter{
		Collect: func(ctx context.Context) (*overview.Overview, error) {
			state, err := overview.Collect(ctx, cluster, cluster.Namespace)
			if err == nil {
				judge(state)
			}
			return state, err
		},
		Interval: time.Second, Timeout: timeout, Patience: patience,
		Progress: func(nodes []string, outcome findings.Outcome) {
			subject := cmp.Or(nodes[0], "cluster")
			if others := len(nodes) - 1; others > 0 {
				subject += fmt.Sprintf(", and %d more like it", others)
			}
			a.progress("  %s: %s", subject, outcome.Message)
		},
	}
	return waiter.Wait(ctx)
}

func (a *app) printStatus(state *overview.Overview, all bool) error {
	if state.Version != version.Version {
		a.progress("Note: this is gpuwright %s, and the cluster has %s.", version.Version, state.Version)
	}
	return problemIf(!state.Ready, a.print(state, func(p *page) { describeStatus(p, state, all) }))
}

func describeStatus(p *page, state *overview.Overview, all bool) {
	causes, notes := groups{allNames: all}, groups{allNames: all}
	table := nodeTable
	if !all && len(state.Nodes) > mostRows {
		table, causes.most, notes.most = fleetTable, mostExamples, mostExamples
	}
	readyNodes, readyGPUs := 0, 0
	for i := range state.Nodes {
		node := &state.Nodes[i]
		if node.State == findings.Ready {
			readyNodes++
			readyGPUs += node.Count(v1alpha1.GPUHealthy)
		} else {
			causes.add(node.Name, fmt.Sprintf("%s: %s", node.Reason, node.Message))
		}
		for _, finding := range node.Findings {
			causes.add(node.Name, fmt.Sprintf("%s: %s", finding.Reason, finding.Message))
		}
		if passed := passedThrough(node.GPUs); len(passed) > 0 {
			notes.add(node.Name, "Passed through to virtual machines: "+text.GPUs(passed)+".")
		}
		if settings := node.RuntimeSettings; settings != nil && settings.Diff != "" {
			notes.add(node.Name, append([]string{"The change to the runtime:"}, strings.Split(strings.TrimSuffix(settings.Diff, "\n"), "\n")...)...)
		}
		if injection := node.Injection; injection != nil && len(injection.Limitations) > 0 && node.State == findings.Ready {
			heading := "Plain mounts are used, which lack a little:"
			if injection.Method == v1alpha1.InjectionCDI {
				heading = "Some of the driver does not reach pods:"
			}
			notes.add(node.Name, append([]string{heading}, bullets(injection.Limitations)...)...)
		}
	}

	p.line("gpuwright %s: %d of %s ready, with %s", state.Version, readyNodes, text.Count(len(state.Nodes), "GPU node"), text.Count(readyGPUs, "GPU"))
	if len(state.Nodes) > 0 {
		p.line("")
		p.table(table(state.Nodes))
	} else if state.Ready {
		p.line("No node has an NVIDIA GPU on its PCI bus.")
	}
	notes.describe(p)
	causes.describe(p)
	for i := range state.Rollouts {
		p.line("\n%s: %s", state.Rollouts[i].Reason, state.Rollouts[i].Message)
	}
	for _, problem := range state.Problems {
		p.line("\n%s: %s", problem.Reason, problem.Message)
	}
}

func passedThrough(gpus []v1alpha1.GPU) (indices []int32) {
	for i := range gpus {
		if gpus[i].Offer.Passthrough != "" && gpus[i].State == v1alpha1.GPUHealthy {
			indices = append(indices, gpus[i].Index)
		}
	}
	return indices
}

var statusColumns = []string{"STATE", "GPUS", "PRODUCT", "DRIVER", "INJECTION", "RUNTIME"}

func nodeTable(nodes []overview.Node) [][]string {
	rows := [][]string{append([]string{"NODE"}, statusColumns...)}
	for i := range nodes {
		rows = append(rows, append([]string{nodes[i].Name}, statusCells(&nodes[i])...))
	}
	return rows
}

// fleetTable counts the nodes that are alike, the commonest first.
func fleetTable(nodes []overview.Node) [][]string {
	var alike groups
	for i := range nodes {
		alike.add(nodes[i].Name, statusCells(&nodes[i])...)
	}
	slices.SortStableFunc(alike.ordered, func(a, b *group) int { return len(b.subjects) - len(a.subjects) })
	rows := [][]string{slices.Concat([]string{"NODES"}, statusColumns, []string{"SUCH AS"})}
	for _, group := range alike.ordered {
		rows = append(rows, slices.Concat([]string{fmt.Sprint(len(group.subjects))}, group.lines, group.subjects[:1]))
	}
	return rows
}

func statusCells(node *overview.Node) []string {
	summary := cmp.Or(node.Summary, &v1alpha1.Summary{})
	driver := cmp.Or(node.Driver, &v1alpha1.Driver{})
	injection := cmp.Or(node.Injection, &v1alpha1.Injection{})
	runtime := cmp.Or(node.Runtime, &v1alpha1.Runtime{})
	return []string{string(node.State), summary.GPUs, summary.Product, driver.Version, string(injection.Method), runtime.Name + " " + runtime.Version}
}

func bullets(items []string) []string {
	lines := make([]string, len(items))
	for i, item := range items {
		lines[i] = "- " + item
	}
	return lines
}
