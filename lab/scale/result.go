package scale

import (
	"fmt"
	"strings"
	"text/tabwriter"
)

// Result is what `lab bench scale -o json` prints. Requests are those of the controller and the real agents, but for leases and watches.
type Result struct {
	Nodes int `json:"nodes"`
	Pods  int `json:"pods"`

	// From the controller's start until every node is ready and labeled.
	Seconds     float64 `json:"seconds"`
	CPUSeconds  float64 `json:"cpuSeconds"`
	ReceivedMiB float64 `json:"receivedMiB"`
	Reads       int     `json:"reads"`
	Writes      int     `json:"writes"`

	// At rest: the median, and the others for each minute.
	RSSMiB         float64 `json:"rssMiB"`
	IdleRequests   float64 `json:"idleRequests"`
	IdleCPUSeconds float64 `json:"idleCPUSeconds"`

	// BrokenWrites is for each minute in which one node's driver does not work.
	BrokenWrites float64 `json:"brokenWrites"`
	JoinWrites   int     `json:"joinWrites"`
	// RestartWrites is what a new controller does to a cluster that is in order.
	RestartWrites int `json:"restartWrites"`
	// PeakMiB is over the whole life of both controllers.
	PeakMiB float64 `json:"peakMiB"`

	// Of `gpuwright status`, with that node broken.
	StatusSeconds float64 `json:"statusSeconds"`
	StatusLines   int     `json:"statusLines"`
}

func (r *Result) String() string {
	var out strings.Builder
	table := tabwriter.NewWriter(&out, 0, 0, 3, ' ', 0)
	row := func(format string, args ...any) { _, _ = fmt.Fprintf(table, format+"\n", args...) }
	row("Cluster\t%d GPU nodes, %d other pods", r.Nodes, r.Pods)
	row("Cold start\t%.1f s of CPU, %d reads, %d writes, in %.0f s", r.CPUSeconds, r.Reads, r.Writes, r.Seconds)
	row("Memory\t%.0f MiB at rest, %.0f MiB at most", r.RSSMiB, r.PeakMiB)
	row("A minute at rest\t%.3g requests, %.2f s of CPU", r.IdleRequests, r.IdleCPUSeconds)
	row("A minute with a broken node\t%.3g writes", r.BrokenWrites)
	row("Writes when a node joins\t%d", r.JoinWrites)
	row("Writes when the controller restarts\t%d", r.RestartWrites)
	row("gpuwright status\t%d lines in %.1f s", r.StatusLines, r.StatusSeconds)
	_ = table.Flush()
	return out.String()
}
