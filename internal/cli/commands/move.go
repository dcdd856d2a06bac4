package commands

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpuwright/gpuwright/internal/base/text"
	"github.com/gpuwright/gpuwright/internal/cli/takeover"
	"github.com/gpuwright/gpuwright/internal/cluster/handover"
	"github.com/gpuwright/gpuwright/internal/model/findings"
)

// moveTimeout allows for a drain and a driver's build.
const moveTimeout = 30 * time.Minute

type moveOptions struct {
	goal               handover.Stage
	all, dryRun, force bool
	timeout            time.Duration
}

// moves is what `takeover` and `handback` print with -o json.
type moves struct {
	DryRun bool           `json:"dryRun"`
	Goal   handover.Stage `json:"goal"`
	Nodes  []nodeMove     `json:"nodes"`
	// OutOfReach are the nodes of NVIDIA's operator that --all cannot move.
	OutOfReach []string `json:"outOfReach,omitempty"`
}

type nodeMove struct {
	*takeover.Plan
	Result  moveResult `json:"result"`
	Message string     `json:"message,omitempty"`
}

type moveResult string

const (
	moveNotStarted moveResult = "NotStarted"
	moveRefused    moveResult = "Refused"
	moveUnfinished moveResult = "Unfinished"
	moveDone       moveResult = "Done"
)

func (a *app) addMoveFlags(cmd *cobra.Command, options *moveOptions, all string) {
	cmd.Flags().BoolVar(&options.all, "all", false, all)
	cmd.Flags().BoolVar(&options.dryRun, "dry-run", false, "only show what would happen, and which pods would suffer")
	cmd.Flags().BoolVar(&options.force, "force", false, "go on although pods would suffer")
	cmd.Flags().DurationVar(&options.timeout, "timeout", moveTimeout, "how long to wait for each node")
}

func (a *app) move(cmd *cobra.Command, names []string, options moveOptions) error {
	if options.all == (len(names) > 0) {
		return fmt.Errorf("either name nodes, as in `%s node-1`, or pass --all", cmd.CommandPath())
	}
	ctx := cmd.Context()
	connection, err := a.connect(ctx)
	if err != nil {
		return err
	}
	cluster, err := takeover.Open(ctx, connection)
	if err != nil {
		return err
	}
	result, err := planMoves(ctx, cluster, names, options)
	if err != nil {
		return err
	}
	if !options.dryRun && !result.has(moveRefused) {
		if err := a.makeMoves(ctx, cluster, result, options); err != nil {
			return err
		}
	}
	return problemIf(result.has(moveRefused) || result.has(moveUnfinished) || len(result.OutOfReach) > 0, a.print(result, func(p *page) { a.describeMoves(p, result) }))
}

// planMoves judges every node before the first is touched.
func planMoves(ctx context.Context, cluster *takeover.Cluster, names []string, options moveOptions) (result *moves, err error) {
	if options.all {
		if names, err = cluster.GPUNodes(ctx); err != nil {
			return nil, err
		}
	}
	result = &moves{DryRun: options.dryRun, Goal: options.goal, Nodes: []nodeMove{}}
	if options.all && options.goal != handover.WithNVIDIA {
		if result.OutOfReach, err = cluster.OutOfReach(ctx, names); err != nil {
			return nil, err
		}
	}
	for i, name := range names {
		node, err := cluster.ReadNode(ctx, name)
		if err != nil {
			return nil, err
		}
		concerned := node.Moved() || options.goal != handover.WithNVIDIA && node.Theirs()
		if options.all && !concerned || slices.Contains(names[:i], name) {
			continue
		}
		result.Nodes = append(result.Nodes, judge(cluster, node, options))
	}
	return result, nil
}

func judge(cluster *takeover.Cluster, node *takeover.Node, options moveOptions) nodeMove {
	plan := cluster.Plan(node, options.goal)
	if plan.Refused(options.force) {
		return nodeMove{Plan: plan, Result: moveRefused}
	}
	return nodeMove{Plan: plan, Result: moveNotStarted}
}

// makeMoves stops at the first node that is not served.
func (a *app) makeMoves(ctx context.Context, cluster *takeover.Cluster, result *moves, options moveOptions) error {
	for i := range result.Nodes {
		one := &result.Nodes[i]
		// Again, as hours may have passed.
		node, err := cluster.ReadNode(ctx, one.Name)
		if err != nil {
			return err
		}
		if *one = judge(cluster, node, options); one.Result == moveRefused {
			return nil
		}
		var plan page
		one.describePlan(&plan)
		if plan.Len() > 0 {
			a.progress("%s:", one.Name)
			_, _ = fmt.Fprint(a.stderr, plan.String())
		}
		if err := cluster.Aim(ctx, one.Name, options.goal); err != nil {
			return fmt.Errorf("annotating the Node %s: %w", one.Name, err)
		}
		stage, outcome, err := cluster.Await(ctx, one.Name, takeover.Waiter{
			Timeout: options.timeout, Patience: statusPatience, Progress: func(message string) { a.progress("%s: %s", one.Name, message) },
		})
		if err != nil {
			return fmt.Errorf("%s goes on moving, and cannot be watched: %w; run this command again", one.Name, err)
		}
		if one.Stage, one.Result, one.Message = stage, moveDone, outcome.Message; outcome.State != findings.Ready {
			one.Result = moveUnfinished
			return nil
		}
	}
	return nil
}

func (m *moves) has(result moveResult) bool {
	return slices.ContainsFunc(m.Nodes, func(one nodeMove) bool { return one.Result == result })
}

var (
	stageWords = map[handover.Stage]string{
		handover.WithNVIDIA:  "is not taken over",
		handover.TakingOver:  "is being taken over",
		handover.TakenOver:   "is taken over",
		handover.Retired:     "is taken over, with NVIDIA's toolkit and driver retired",
		handover.HandingBack: "is being handed back",
	}
	needWords = map[takeover.Need]string{
		takeover.NeedsVariable:   "gets GPUs only through NVIDIA_VISIBLE_DEVICES",
		takeover.NeedsHandler:    "has a RuntimeClass whose handler is the toolkit's",
		takeover.NeedsAllocation: "has its GPUs from NVIDIA's plugin, and needs the toolkit to restart; a new pod would not",
	}
)

func (a *app) describeMoves(p *page, result *moves) {
	if len(result.Nodes) == 0 {
		p.line("There is no node to move.")
	}
	if result.DryRun {
		p.line("A dry run: nothing has moved.")
	}
	if len(result.OutOfReach) > 0 {
		p.line("Left with NVIDIA's operator, as gpuwright has no GPUNode for them: %s. See agent.nodeSelector.", text.Some(result.OutOfReach))
	}
	for _, one := range result.Nodes {
		p.line("%s %s.", one.Name, stageWords[one.Stage])
		switch {
		case one.Result == moveDone:
			p.line("  %s", one.Message)
		case one.Result == moveUnfinished:
			back := "handback"
			if result.Goal == handover.WithNVIDIA {
				back = "takeover"
			}
			p.line("  Unfinished: %s", one.Message)
			p.line("  The move goes on by itself. Run this command again to wait for it, or go back with `%s %s`.", a.command(back), one.Name)
		case one.Result == moveRefused, result.DryRun:
			one.describePlan(p)
		default:
			p.line("  Not started.")
		}
	}
}

func (m *nodeMove) describePlan(p *page) {
	if len(m.Stops) > 0 {
		p.line("  To stop: %s", text.Some(m.Stops))
	}
	if len(m.Evicts) > 0 {
		p.line("  To be drained: %s", text.Some(m.Evicts))
	}
	if m.Driver != "" {
		p.line("  gpuwright is to install driver %s.", m.Driver)
	}
	if m.Unseen != "" {
		if len(m.Dependents) == 0 {
			p.line("  No pod is seen to need NVIDIA's toolkit.")
		} else {
			p.line("  These need NVIDIA's toolkit, which only --retire stops:")
		}
		for _, dependent := range m.Dependents {
			p.line("    %s %s", dependent.Pod, needWords[dependent.Need])
		}
		p.line("  %s", m.Unseen)
	}
	for _, objection := range m.Objections {
		switch {
		case m.Result != moveRefused:
			p.line("  Forced: %s", objection.Message)
		case objection.Forcible:
			p.line("  Refused without --force: %s", objection.Message)
		default:
			p.line("  Refused: %s", objection.Message)
		}
	}
}
