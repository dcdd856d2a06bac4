package commands

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/gpuwright/gpuwright/internal/base/text"
	"github.com/gpuwright/gpuwright/internal/cli/connect"
	"github.com/gpuwright/gpuwright/internal/cli/top"
	"github.com/gpuwright/gpuwright/internal/cli/workload"
)

func (a *app) topCommand() *cobra.Command {
	var once bool
	var interval time.Duration
	var order top.Order
	cmd := &cobra.Command{
		Use:   "top [NODE...]",
		Short: "Show the GPUs, their load and their pods, live on a terminal",
		Long: "Show the GPUs, their load and their pods, live on a terminal. With -n and another namespace than gpuwright's, show only that one's pods.\n" +
			"An account that may not read the GPUs' figures gets a list of its own GPU pods.",
		RunE: func(cmd *cobra.Command, nodes []string) error {
			if interval < time.Second {
				return errors.New("--interval must be at least 1s")
			}
			if !slices.Contains(top.Orders, order) {
				return fmt.Errorf("--sort-by must be one of %s", top.Orders)
			}
			cluster, err := a.connect(cmd.Context())
			if err != nil {
				return err
			}
			cluster.Namespace = cmp.Or(cluster.InstalledIn(cmd.Context()), cluster.Namespace)
			collect := func(ctx context.Context) (*top.View, error) {
				view, err := top.Collect(ctx, cluster, nodes)
				if err != nil {
					return nil, err
				}
				if cmd.Flags().Changed("namespace") && a.namespace() != cluster.Namespace {
					view.Narrow(a.namespace())
				}
				view.Sort(order)
				return view, nil
			}
			view, err := collect(cmd.Context())
			if apierrors.IsForbidden(err) {
				return a.listOwnPods(cmd.Context(), cluster, a.workloadNamespace(cmd), nodes)
			}
			if err != nil {
				return err
			}
			if terminal, ok := a.stdout.(*os.File); ok && term.IsTerminal(int(terminal.Fd())) && !once && a.format == formatText {
				return showLive(cmd.Context(), terminal, collect, view, order, interval)
			}
			return problemIf(len(view.Unreachable) > 0, a.print(view, func(p *page) { describeTop(p, view, order) }))
		},
	}
	cmd.Flags().BoolVar(&once, "once", false, "print once on a terminal too")
	cmd.Flags().DurationVar(&interval, "interval", 5*time.Second, "the time between updates")
	cmd.Flags().StringVar((*string)(&order), "sort-by", string(top.ByNode), "node, or the highest first of util, memory or idle")
	return cmd
}

// listOwnPods is all of top that the role view allows.
func (a *app) listOwnPods(ctx context.Context, cluster *connect.Cluster, namespace string, nodes []string) error {
	pods, err := workload.GPUPods(ctx, cluster, namespace)
	if apierrors.IsForbidden(err) {
		return noRightsIn(namespace)
	} else if err != nil {
		return err
	}
	pods = slices.DeleteFunc(pods, func(pod workload.GPUPod) bool { return len(nodes) > 0 && !slices.Contains(nodes, pod.Node) })
	a.progress("Your account may not read the GPUs' load, so these are only the GPU pods of namespace %s.", namespace)
	data := struct {
		Pods []workload.GPUPod `json:"pods"`
	}{pods}
	return a.print(data, func(p *page) {
		rows := [][]string{{"POD", "NODE", "PHASE", "REQUESTS"}}
		for _, pod := range pods {
			rows = append(rows, []string{pod.Name, pod.Node, string(pod.Phase), pod.Requests})
		}
		p.table(rows)
	})
}

const (
	enterScreen = "\x1b[?1049h\x1b[?25l"
	leaveScreen = "\x1b[?25h\x1b[?1049l"
	home        = "\x1b[H"
	clearLine   = "\x1b[K"
	clearBelow  = "\x1b[J"
)

// showLive redraws until it is interrupted. A cluster that is away for a moment leaves the last view standing.
func showLive(ctx context.Context, terminal *os.File, collect func(context.Context) (*top.View, error), view *top.View, order top.Order, interval time.Duration) error {
	_, _ = io.WriteString(terminal, enterScreen)
	defer func() { _, _ = io.WriteString(terminal, leaveScreen) }()
	for footer := "Ctrl-C quits."; ; {
		var p page
		describeTop(&p, view, order)
		width, height, _ := term.GetSize(int(terminal.Fd()))
		if _, err := io.WriteString(terminal, home+strings.Join(fit(p.String(), footer, width, height), clearLine+"\n")+clearBelow); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(interval):
		}
		if next, err := collect(ctx); err == nil {
			view, footer = next, "Ctrl-C quits."
		} else {
			footer = "Not updated: " + text.Line(err.Error(), maxCell)
		}
	}
}

// fit cuts a page to a terminal, whose size is 0 where it is not known.
func fit(content, footer string, width, height int) []string {
	lines := strings.Split(strings.TrimSuffix(content, "\n"), "\n")
	if room := height - 1; room > 0 && len(lines) > room {
		lines, footer = lines[:room], fmt.Sprintf("%s do not fit: name nodes, or use --once. %s", text.Count(len(lines)-room, "more line"), footer)
	}
	lines = append(lines, footer)
	for i, line := range lines {
		if runes := []rune(line); width > 1 && len(runes) >= width {
			lines[i] = string(runes[:width-2]) + "…"
		}
	}
	return lines
}
