//go:build e2e

package e2e

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
)

// agentAndProbes prints the process IDs of a node's agent and its children.
const agentAndProbes = `agent=$(for p in $(grep -lsx gpuwrightd /proc/[0-9]*/comm | cut -d/ -f3); do if grep -qzx agent /proc/$p/cmdline; then echo $p; fi; done)
	all="$agent $(grep -ls "^PPid:.$agent$" /proc/[0-9]*/status | cut -d/ -f3)"
`

// sumOverProcesses adds up the numbers that an awk program prints for one file of each.
func sumOverProcesses(b *testing.B, file, program string) (sum float64) {
	for _, word := range strings.Fields(onNode(b, "eight", agentAndProbes+fmt.Sprintf("for p in $all; do awk '%s' /proc/$p/%s || true; done", program, file))) {
		value, err := strconv.ParseFloat(word, 64)
		must(b, err)
		sum += value
	}
	return sum
}

func requireEight(b *testing.B) {
	requireInstalled(b)
	addNode(b, "eight:gpus=8xH100")
	awaitGPUNode(b, "eight", v1alpha1.ReasonGPUsReady, "8/8")
	awaitWatched(b, "eight")
}

// BenchmarkFootprint measures the agent and its probes on a node whose 8 GPUs each have a busy pod. Each round is a minute with four scrapes.
func BenchmarkFootprint(b *testing.B) {
	const ticksPerSecond = 100
	requireEight(b)
	apply(b, strings.Replace(service("busy", "eight"), "spec: {selector", "spec: {replicas: 8, selector", 1))
	eventually(b, func() error {
		if got := len(scrapeAgent(b, "eight").find("gpuwright_pod_gpu_memory_used_bytes")); got != 8 {
			return fmt.Errorf("%d pods are at work", got)
		}
		return nil
	})
	// With the time of the probes that have come and gone.
	cpu := func() float64 { return sumOverProcesses(b, "stat", "{print $14+$15+$16+$17}") / ticksPerSecond }
	before, began, scrapes, mostMiB := cpu(), time.Now(), time.Tick(15*time.Second), 0.0
	for b.Loop() {
		for range 4 {
			<-scrapes
			scrapeText(b, "eight")
			mostMiB = max(mostMiB, sumOverProcesses(b, "status", "/^VmRSS/ {print $2}")/1024)
		}
	}
	percent := 100 * (cpu() - before) / time.Since(began).Seconds()
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(mostMiB, "RSS-MiB")
	b.ReportMetric(percent, "%-of-a-core")
}

// BenchmarkWithdrawal times the way from a fault to the kubelet's own record that the GPU is not to be given out.
func BenchmarkWithdrawal(b *testing.B) {
	const checkpoint = "/var/lib/kubelet/device-plugins/kubelet_internal_checkpoint"
	requireEight(b)
	var times []time.Duration
	for b.Loop() {
		for index, fault := range []string{"xid 110", "lost", "ecc uncorrectable", "nvlink 0 down", "recovery reboot"} {
			uuid, began := hardware(b, "eight").GPUs[index].UUID, time.Now()
			run(b, append([]string{"lab", "gpu", "eight", fmt.Sprint(index)}, strings.Fields(fault)...)...)
			written, err := strconv.ParseFloat(onNode(b, "eight", fmt.Sprintf("while grep -q %s %s; do sleep 0.01; done; stat -c %%.6Y %[2]s", uuid, checkpoint)), 64)
			must(b, err)
			times = append(times, time.UnixMicro(int64(written*1e6)).Sub(began))
			// A card that is back before the watch has dropped it looks like a watch that keeps failing, which is then paused.
			eventually(b, func() error {
				if handles := hardware(b, "eight").GPUs[index].OpenHandles; handles > 0 {
					return fmt.Errorf("GPU %d has %d handles", index, handles)
				}
				return nil
			})
			run(b, "lab", "gpu", "eight", fmt.Sprint(index), "heal")
			try(b, "", "gpuwright", "gpu", "clear", "eight", "all")
			awaitGPU(b, "eight", index, "")
			awaitWatched(b, "eight")
		}
	}
	slices.Sort(times)
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(times[len(times)/2].Seconds(), "median-s")
	b.ReportMetric(slices.Max(times).Seconds(), "worst-s")
}
