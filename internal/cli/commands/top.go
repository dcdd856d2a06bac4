package commands

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/base/text"
	"github.com/gpuwright/gpuwright/internal/cli/connect"
	"github.com/gpuwright/gpuwright/internal/cli/top"
)

func (a *app) topCommand() *cobra.Command {
	var once bool
	var interval time.Duration
	cmd := &cobra.Command{
		Use:   "top [NODE...]",
		Short: "Show the GPUs, their load and their pods, live on a terminal",
		RunE: func(cmd *cobra.Command, nodes []string) error {
			if interval < time.Second {
				return errors.New("--interval must be at least 1s")
			}
			cluster, err := a.connect(cmd.Context())
			if err != nil {
				return err
			}
			view, err := top.Collect(cmd.Context(), cluster, nodes)
			if err != nil {
				return err
			}
			if terminal, ok := a.stdout.(*os.File); ok && term.IsTerminal(int(terminal.Fd())) && !once && a.format == formatText {
				return showLive(cmd.Context(), terminal, cluster, nodes, view, interval)
			}
			return problemIf(len(view.Unreachable) > 0, a.print(view, func(p *page) { describeTop(p, view) }))
		},
	}
	cmd.Flags().BoolVar(&once, "once", false, "print once on a terminal too")
	cmd.Flags().DurationVar(&interval, "interval", 5*time.Second, "the time between updates")
	a.addOutputFlag(cmd)
	return cmd
}

const (
	enterScreen = "\x1b[?1049h\x1b[?25l"
	leaveScreen = "\x1b[?25h\x1b[?1049l"
	home        = "\x1b[H"
	clearLine   = "\x1b[K"
	clearBelow  = "\x1b[J"
)

// showLive redraws until it is interrupted. A cluster that is away for a moment leaves the last view standing.
func showLive(ctx context.Context, terminal *os.File, cluster *connect.Cluster, nodes []string, view *top.View, interval time.Duration) error {
	_, _ = io.WriteString(terminal, enterScreen)
	defer func() { _, _ = io.WriteString(terminal, leaveScreen) }()
	for footer := "Ctrl-C quits."; ; {
		var p page
		describeTop(&p, view)
		width, height, _ := term.GetSize(int(terminal.Fd()))
		if _, err := io.WriteString(terminal, home+strings.Join(fit(p.String(), footer, width, height), clearLine+"\n")+clearBelow); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(interval):
		}
		if next, err := top.Collect(ctx, cluster, nodes); err == nil {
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

func describeTop(p *page, view *top.View) {
	rows := [][]string{{"NODE", "GPU", "PRODUCT", "STATE", "UTIL", "MEMORY (MiB)", "TEMP", "POWER", "PODS"}}
	healthy, used := 0, 0
	for i := range view.GPUs {
		gpu := &view.GPUs[i]
		if gpu.State == v1alpha1.GPUHealthy {
			healthy++
		}
		used += min(len(gpu.Pods), 1)
		memory := figure("%.0f", gpu.MemoryUsedMiB)
		if memory != "" {
			memory += fmt.Sprint("/", gpu.MemoryTotalMiB)
		}
		rows = append(rows, []string{
			gpu.Node, fmt.Sprint(gpu.Index), strings.TrimPrefix(gpu.Product, "NVIDIA "), cmp.Or(string(gpu.Reason), string(gpu.State)),
			figure("%.0f%%", gpu.UtilizationPercent), memory, figure("%.0f°C", gpu.TemperatureCelsius), figure("%.0fW", gpu.PowerWatts), podsOn(gpu),
		})
	}
	p.line("%d of %s in service, %d with pods", healthy, text.Count(len(view.GPUs), "GPU"), used)
	if len(view.GPUs) > 0 {
		p.line("")
		p.table(rows)
	}
	var unreachable groups
	for _, node := range slices.Sorted(maps.Keys(view.Unreachable)) {
		unreachable.add(node, "No figures: "+view.Unreachable[node])
	}
	unreachable.describe(p)
}

func figure(format string, value *float64) string {
	if value == nil {
		return ""
	}
	return fmt.Sprintf(format, *value)
}

func podsOn(gpu *top.GPU) string {
	var names []string
	for _, pod := range gpu.Pods {
		name := pod.Namespace + "/" + pod.Name
		if len(gpu.Pods) > 1 {
			name += figure(" %.0f%%", pod.UtilizationPercent)
		}
		names = append(names, name)
	}
	if gpu.IdleSeconds != nil && *gpu.IdleSeconds >= time.Minute.Seconds() {
		return fmt.Sprintf("%s (idle for %s)", text.Some(names), duration.ShortHumanDuration(time.Duration(*gpu.IdleSeconds)*time.Second))
	}
	return text.Some(names)
}
