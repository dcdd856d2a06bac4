package commands

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/sync/errgroup"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/base/text"
	"github.com/gpuwright/gpuwright/internal/cli/overview"
	"github.com/gpuwright/gpuwright/internal/cli/smoketest"
	"github.com/gpuwright/gpuwright/internal/model/findings"
)

const parallelTests = 32

// The limits of a thorough test's duration. The longer is the API's.
const shortestTest, longestTest = 5 * time.Second, 24 * time.Hour

func (a *app) testCommand() *cobra.Command {
	var timeout, duration time.Duration
	var thorough bool
	cmd := &cobra.Command{
		Use:   "test [NODE...]",
		Short: "Try each free GPU, and run a GPU pod on each GPU node",
		Long: "Try each free GPU with a CUDA round trip, and withdraw one that fails. Then run an unprivileged pod with one GPU, from gpuwright's\n" +
			"own image. It uses a slice, a MIG device or a claim where a node offers those, and waits for a node that is catching up.\n" +
			"Nodes with no free GPU are skipped, and so are cordoned ones that are not named.\n\n" +
			"With --thorough, no pod runs. Each free GPU is withheld while its memory, bandwidth, arithmetic and cooling are tested, on cordoned\n" +
			"nodes too, and is judged against like cards on the node and in the fleet. No GPU is taken from a pod. An interrupt calls the test off.\n\n" +
			"The exit code is 1 if a test fails or is inconclusive, a named node is skipped, or none is tested.",
		RunE: func(cmd *cobra.Command, nodes []string) error {
			switch {
			case !thorough && cmd.Flags().Changed("duration"):
				return errors.New("--duration is that of a thorough test: add --thorough")
			case duration < shortestTest || duration > longestTest:
				return errors.New("--duration must be from 5s to 24h")
			case !thorough:
				duration = 0
			}
			return a.test(cmd.Context(), nodes, timeout, duration)
		},
	}
	cmd.Flags().BoolVar(&thorough, "thorough", false, "test each free GPU's memory, bandwidth, arithmetic and cooling")
	cmd.Flags().DurationVar(&duration, "duration", v1alpha1.DefaultTestDuration, "how long a thorough test takes at least")
	cmd.Flags().DurationVar(&timeout, "timeout", 2*time.Minute, "how long to wait for a node that is about to be ready, and then for its agent and for each pod")
	return cmd
}

func (a *app) test(ctx context.Context, names []string, timeout, thorough time.Duration) error {
	cluster, err := a.connect(ctx)
	if err != nil {
		return err
	}
	state, err := a.awaitShortWaits(ctx, names, timeout, func() (*overview.Overview, error) { return overview.Collect(ctx, cluster, cluster.Namespace) })
	if err != nil {
		return err
	}
	nodes := state.Nodes

	if thorough > 0 {
		a.progress("Testing the free GPUs of %s for at least %s", text.Count(len(nodes), "node"), text.Duration(thorough))
	} else {
		a.progress("Running a GPU pod on %s", text.Count(len(nodes), "node"))
	}
	var printing sync.Mutex
	tester := smoketest.Tester{
		Client: cluster, Namespace: cluster.Namespace, Agent: state.AgentPod, Timeout: timeout, IgnoresCordon: len(names) > 0, Thorough: thorough,
		Progress: func(node, stage string) {
			printing.Lock()
			defer printing.Unlock()
			a.progress("%s: %s", node, stage)
		},
	}
	results := make([]smoketest.Result, len(nodes))
	var group errgroup.Group
	group.SetLimit(parallelTests)
	for i := range nodes {
		group.Go(func() error {
			results[i] = tester.Test(ctx, &nodes[i])
			return ctx.Err()
		})
	}
	if err := group.Wait(); err != nil {
		return err
	}
	if thorough > 0 {
		if err := tester.CompareAcrossFleet(ctx, results); err != nil {
			a.progress("The GPUs were not compared across the fleet: %v", err)
		}
	}

	some := func(verdict smoketest.Verdict) bool {
		return slices.ContainsFunc(results, func(r smoketest.Result) bool { return r.Result == verdict })
	}
	failed := some(smoketest.Failed) || some(smoketest.Inconclusive) || !some(smoketest.Passed) || len(names) > 0 && some(smoketest.Skipped)
	data := struct {
		Nodes []smoketest.Result `json:"nodes"`
	}{results}
	return problemIf(failed, a.print(data, func(p *page) { describeTests(p, results) }))
}

// awaitShortWaits returns the chosen nodes, once none is in one of the short waits that follow a new policy or an agent's restart.
func (a *app) awaitShortWaits(ctx context.Context, names []string, timeout time.Duration, collect func() (*overview.Overview, error)) (*overview.Overview, error) {
	soonOver := func(outcome findings.Outcome) bool {
		return slices.Contains([]v1alpha1.Reason{v1alpha1.ReasonWaitingForAgent, v1alpha1.ReasonWaitingForKubelet, v1alpha1.ReasonSchedulingPaused}, outcome.Reason)
	}
	var noChoice error // which waiting will not mend
	waiter := overview.Waiter{
		Collect: func(context.Context) (*overview.Overview, error) {
			state, err := collect()
			if err != nil {
				return nil, err
			}
			state.Nodes, noChoice = chooseNodes(state.Nodes, names)
			state.Ready = !slices.ContainsFunc(state.Nodes, func(node overview.Node) bool { return soonOver(node.Outcome) })
			return state, nil
		},
		Interval: time.Second, Timeout: timeout,
		Progress: func(nodes []string, outcome findings.Outcome) {
			if nodes[0] != "" && soonOver(outcome) {
				a.progress("%s: %s", nodes[0], outcome.Message)
			}
		},
	}
	state, err := waiter.Wait(ctx)
	if err := cmp.Or(err, noChoice); err != nil {
		return nil, err
	}
	if at := slices.IndexFunc(state.Problems, func(p findings.Outcome) bool { return p.State == findings.Failed }); at >= 0 && !state.Ready {
		a.progress("%s: %s", state.Problems[at].Reason, state.Problems[at].Message)
	}
	return state, nil
}

func chooseNodes(all []overview.Node, names []string) ([]overview.Node, error) {
	if len(all) == 0 {
		return nil, errors.New("there is nothing to test: no node has an NVIDIA GPU")
	}
	for _, name := range names {
		if !slices.ContainsFunc(all, func(node overview.Node) bool { return node.Name == name }) {
			return nil, fmt.Errorf("%q is not a GPU node; `gpuwright status` lists them", name)
		}
	}
	return slices.DeleteFunc(all, func(node overview.Node) bool { return len(names) > 0 && !slices.Contains(names, node.Name) }), nil
}
