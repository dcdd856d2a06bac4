//go:build e2e

package e2e

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
)

// The health suite's nodes.
const (
	hopper = "hopper" // 8 H100s
	ampere = "ampere" // 2 A100s
	turing = "turing" // 2 T4s
)

var healthNodes = []string{hopper + ":gpus=8xH100", ampere + ":gpus=2xA100,containerd=1.7", turing + ":gpus=2xT4"}

// requireWatched starts a test with every GPU well and watched, and nothing held against any.
func requireWatched(t testing.TB) {
	t.Helper()
	if try(t, "", "gpuwright", "status").code == 2 {
		requireInstalled(t)
	}
	for _, node := range []string{hopper, ampere, turing} {
		try(t, "", "gpuwright", "gpu", "clear", node, "all")
	}
	requireInstalled(t)
	for _, node := range []string{hopper, ampere, turing} {
		awaitWatched(t, node)
	}
}

// awaitWatched returns once an XID on any of a node's healthy GPUs would be heard.
func awaitWatched(t testing.TB, node string) {
	t.Helper()
	eventually(t, func() error {
		scraped := scrapeAgent(t, node)
		for _, gpu := range getGPUNode(t, node).Status.GPUs {
			if gpu.State == v1alpha1.GPUHealthy && len(scraped.find("DCGM_FI_DEV_XID_ERRORS", "UUID", gpu.UUID)) == 0 {
				return fmt.Errorf("GPU %d of %s is not watched", gpu.Index, node)
			}
		}
		return nil
	})
}

// awaitGPU waits until a GPU has this problem, or with none is healthy.
func awaitGPU(t testing.TB, node string, index int, reason v1alpha1.Reason) (gpu v1alpha1.GPU) {
	t.Helper()
	eventually(t, func() error {
		gpu = getGPUNode(t, node).Status.GPUs[index]
		if reason == "" && gpu.State == v1alpha1.GPUHealthy || gpu.Problem != nil && gpu.Problem.Reason == reason {
			return nil
		}
		return fmt.Errorf("GPU %d of %s is %s with %+v, want %q", index, node, gpu.State, gpu.Problem, reason)
	})
	return gpu
}

func indexOf(t *testing.T, pod *corev1.Pod) int {
	t.Helper()
	uuid := onlyGPU(t, pod)
	return slices.IndexFunc(getGPUNode(t, pod.Spec.NodeName).Status.GPUs, func(gpu v1alpha1.GPU) bool { return gpu.UUID == uuid })
}

func eventsOf(t testing.TB, object client.Object, reason v1alpha1.Reason) (messages []string) {
	t.Helper()
	var events corev1.EventList
	must(t, cluster.List(context.Background(), &events, client.MatchingFields{"involvedObject.uid": string(object.GetUID()), "reason": string(reason)}))
	for _, event := range events.Items {
		messages = append(messages, event.Message)
	}
	return messages
}

func awaitEvent(t testing.TB, object client.Object, reason v1alpha1.Reason, text string) {
	t.Helper()
	eventually(t, func() error {
		if got := eventsOf(t, object, reason); !strings.Contains(strings.Join(got, "\n"), text) {
			return fmt.Errorf("%s has the %s events %q, want one with %q", object.GetName(), reason, got, text)
		}
		return nil
	})
}

// Case 11.
func TestHealthOfTwoXIDsThatNeedOppositeAnswers(t *testing.T) {
	requireWatched(t)
	careless, unlucky := start(t, workload(ampere, "latest", 1, job)), start(t, workload(ampere, "latest", 1, job))
	first, second := indexOf(t, careless), indexOf(t, unlucky)
	breakGPU(t, ampere, fmt.Sprint(first), "xid", "94")
	breakGPU(t, ampere, fmt.Sprint(second), "xid", "110")

	awaitEvent(t, careless, v1alpha1.ReasonGPUApplicationError, "XID 94")
	awaitEvent(t, unlucky, v1alpha1.ReasonGPUError, "XID 110")
	awaitEvent(t, getNode(t, ampere), v1alpha1.ReasonGPUError, "XID 110")
	if strays := append(eventsOf(t, careless, v1alpha1.ReasonGPUError), eventsOf(t, unlucky, v1alpha1.ReasonGPUApplicationError)...); len(strays) > 0 {
		t.Errorf("a pod was told of the other's GPU: %q", strays)
	}
	if fault := awaitGPU(t, ampere, second, v1alpha1.ReasonGPUError).Fault; fault.Recovery != v1alpha1.RecoveryReset || fault.XID != 110 {
		t.Errorf("the fault is %+v", fault)
	}
	awaitGPUNode(t, ampere, v1alpha1.ReasonGPUsReady, "1/2")
	awaitFinding(t, 1, "node/"+ampere, v1alpha1.ReasonGPUError)

	restartAgent(t, ampere)
	if gpus := getGPUNode(t, ampere).Status.GPUs; gpus[first].State != v1alpha1.GPUHealthy || gpus[second].Fault == nil {
		t.Errorf("after a restart the GPUs are %+v", gpus)
	}
	awaitAllocatable(t, ampere, 1)
	wantUndisturbed(t, unlucky) // with no policy, nothing is evicted

	// The agent does not stand in the way of an admin's reset, and notices it.
	remove(t, unlucky)
	contexts := hardware(t, ampere).GPUs[second].ContextsCreated
	eventually(t, func() error {
		if got := try(t, "", "lab", "exec", ampere, "--", "nvidia-smi", "-r", "-i", hardware(t, ampere).GPUs[second].UUID); got.code != 0 {
			return fmt.Errorf("the reset: %s", got)
		}
		return nil
	})
	awaitGPUNode(t, ampere, v1alpha1.ReasonGPUsReady, "2/2")
	if hardware(t, ampere).GPUs[second].ContextsCreated == contexts {
		t.Error("the GPU came back with no CUDA check")
	}
	awaitEvent(t, getNode(t, ampere), v1alpha1.ReasonGPURecovered, fmt.Sprint("GPU ", second))
	wantUndisturbed(t, careless)
}

func awaitContext(t *testing.T, node string, index int) {
	t.Helper()
	eventually(t, func() error {
		if hardware(t, node).GPUs[index].Contexts == 0 {
			return errors.New("the pod has no context yet")
		}
		return nil
	})
}

// Case 10.
func TestHealthOfEightWithOneLostOrHung(t *testing.T) {
	for fault, reason := range map[string]v1alpha1.Reason{"lost": v1alpha1.ReasonGPULost, "hang": v1alpha1.ReasonGPUUnresponsive} {
		t.Run(fault, func(t *testing.T) {
			requireWatched(t)
			// When a card is lost at work, the driver asks on every card for a reboot.
			victim := start(t, workload(hopper, "latest", 1, "cuda-check --hold & "+idle))
			bad := indexOf(t, victim)
			awaitContext(t, hopper, bad)
			breakGPU(t, hopper, fmt.Sprint(bad), fault)
			uuid := awaitGPU(t, hopper, bad, reason).UUID
			remove(t, victim)

			wantSeven := func() {
				_, ready := awaitGPUNode(t, hopper, v1alpha1.ReasonGPUsReady, "7/8")
				wantText(t, ready.Message, fmt.Sprintf("GPU %d (", bad))
				if capacity := getNode(t, hopper).Status.Capacity[v1alpha1.ResourceGPU]; capacity.Value() != 8 {
					t.Errorf("the capacity is %s", &capacity)
				}
				for _, count := range []int{1, 4, 7} {
					pod := start(t, workload(hopper, "latest", int64(count), idle))
					if got := reachable(t, pod); len(got) != count || slices.Contains(got, uuid) {
						t.Errorf("a pod that asks for %d reaches %v", count, got)
					}
					remove(t, pod)
				}
				awaitWatched(t, hopper)
				if scraped := scrapeAgent(t, hopper); len(scraped.find("DCGM_FI_DEV_GPU_TEMP")) != 7 || len(scraped.find("DCGM_FI_DEV_GPU_TEMP", "UUID", uuid)) > 0 {
					t.Errorf("the temperatures are %v", scraped.find("DCGM_FI_DEV_GPU_TEMP"))
				}
			}
			wantSeven()
			restartAgent(t, hopper)
			wantSeven()
			for _, incident := range getGPUNode(t, hopper).Status.Incidents {
				if incident.Reason == v1alpha1.ReasonRecoveryRequired && strings.Contains(incident.Evidence, "reboot") {
					t.Errorf("another card was out for a moment: %s", incident.Evidence)
				}
			}
			run(t, "lab", "gpu", hopper, fmt.Sprint(bad), "heal")
			awaitGPUNode(t, hopper, v1alpha1.ReasonGPUsReady, "8/8")
		})
	}
}

func TestHealthJudgesEachFaultByItsRecovery(t *testing.T) {
	requireWatched(t)
	// 31 is an application's by default, and 110 needs a reset.
	applyPolicy(t, "xids", "{health: {xids: [{codes: [31], action: Reset}, {codes: [110, 119], action: Ignore}]}}")
	eventually(t, func() error {
		if gpuNode := getGPUNode(t, hopper); len(gpuNode.Spec.Health.XIDs) == 0 || gpuNode.Status.Agent.ObservedGeneration != gpuNode.Generation {
			return errors.New("the agent does not have the policy")
		}
		return nil
	})
	cases := []struct {
		node     string
		index    int
		fault    string
		reason   v1alpha1.Reason
		recovery v1alpha1.Recovery
	}{
		{hopper, 0, "xid 110", "", ""},
		{hopper, 1, "ecc correctable", "", ""},
		{hopper, 1, "remap pending", "", ""},
		{hopper, 2, "xid 31", v1alpha1.ReasonGPUError, v1alpha1.RecoveryReset},
		{hopper, 3, "xid 119", v1alpha1.ReasonRecoveryRequired, v1alpha1.RecoveryReset}, // the driver's word counts
		{hopper, 4, "remap failed", v1alpha1.ReasonMemoryFailed, v1alpha1.RecoveryManual},
		{hopper, 5, "nvlink 3 down", v1alpha1.ReasonNVLinkDown, v1alpha1.RecoveryReset},
		{hopper, 6, "ecc uncorrectable", v1alpha1.ReasonRecoveryRequired, v1alpha1.RecoveryReset},
		{ampere, 0, "nvlink 0 down", v1alpha1.ReasonGPUError, v1alpha1.RecoveryReset},
		{turing, 0, "ecc uncorrectable", v1alpha1.ReasonMemoryFailed, v1alpha1.RecoveryReset},
		{turing, 1, "recovery reboot", v1alpha1.ReasonRecoveryRequired, v1alpha1.RecoveryReboot},
	}
	for _, c := range cases {
		breakGPU(t, c.node, fmt.Sprint(c.index), strings.Fields(c.fault)...)
		if gpu := awaitGPU(t, c.node, c.index, c.reason); c.reason != "" && gpu.Fault.Recovery != c.recovery {
			t.Errorf("%s needs %s, want %s", c.fault, gpu.Fault.Recovery, c.recovery)
		}
	}
	awaitGPUNode(t, hopper, v1alpha1.ReasonGPUsReady, "3/8")
	awaitGPUNode(t, ampere, v1alpha1.ReasonGPUsReady, "1/2") // the card at the link's other end stays
	wantText(t, awaitFinding(t, 1, "node/"+hopper, v1alpha1.ReasonGPUDegraded).Evidence, "GPU 1 (", "next reset")

	for _, c := range cases {
		run(t, "lab", "gpu", c.node, fmt.Sprint(c.index), "heal")
	}
	run(t, "gpuwright", "status", "--wait")
}

func TestHealthWithADriverThatGivesNoRecoveryAction(t *testing.T) {
	requireWatched(t)
	version := hardware(t, turing).DriverVersion
	run(t, "lab", "gpu", turing, "driver", "470.256.02")
	t.Cleanup(func() { run(t, "lab", "gpu", turing, "driver", version) })
	eventually(t, func() error {
		if len(scrapeAgent(t, turing).find("DCGM_FI_DEV_XID_ERRORS", "DCGM_FI_DRIVER_VERSION", "470.256.02")) != 2 ||
			len(scrapeAgent(t, turing).find("DCGM_FI_DEV_FB_RESERVED")) > 0 {
			return errors.New("the old driver is not watched")
		}
		return nil
	})
	breakGPU(t, turing, "1", "xid", "95")
	awaitGPU(t, turing, 1, v1alpha1.ReasonGPUError)
	run(t, "lab", "reboot", turing)
	awaitGPUNode(t, turing, v1alpha1.ReasonGPUsReady, "2/2")
}

func TestHealthKeepsAFlappingGPUOutUntilItIsCleared(t *testing.T) {
	requireWatched(t)
	for range 3 {
		breakGPU(t, turing, "0", "recovery", "reset")
		awaitGPU(t, turing, 0, v1alpha1.ReasonRecoveryRequired)
		run(t, "lab", "gpu", turing, "0", "heal")
		awaitGPU(t, turing, 0, "")
	}
	breakGPU(t, turing, "0", "recovery", "reset")
	awaitGPU(t, turing, 0, v1alpha1.ReasonGPUFlapping)
	run(t, "lab", "reboot", turing)
	gpuNode, _ := awaitGPUNode(t, turing, v1alpha1.ReasonGPUsReady, "1/2")
	wantText(t, gpuNode.Status.GPUs[0].Problem.Evidence, "looks well")

	wantText(t, run(t, "gpuwright", "gpu", "clear", turing, "0"), "is Healthy")
	awaitGPUNode(t, turing, v1alpha1.ReasonGPUsReady, "2/2")

	// A fault that is still there is not cleared.
	breakGPU(t, turing, "0", "lost")
	awaitGPU(t, turing, 0, v1alpha1.ReasonGPULost)
	if got := try(t, "", "gpuwright", "gpu", "clear", turing, "0"); got.code != 1 || !strings.Contains(got.stdout, "GPULost") {
		t.Errorf("clearing a lost card: %s", got)
	}
}

func TestHealthLetsAnAdminWithdrawAGPU(t *testing.T) {
	requireWatched(t)
	pod := start(t, workload(ampere, "latest", 1, job))
	uuid, note := onlyGPU(t, pod), "fan \x1b[2J "+rand.Text()
	wantText(t, run(t, "gpuwright", "gpu", "withdraw", ampere, uuid, "--note", note), "is Withdrawn")
	restartAgent(t, ampere)
	awaitGPUNode(t, ampere, v1alpha1.ReasonGPUsReady, "1/2")
	if status := run(t, "gpuwright", "status", "--wait"); !strings.Contains(status, "GPUWithdrawn") || !strings.Contains(status, note[9:]) || strings.Contains(status, "\x1b") {
		t.Errorf("status says %q", status)
	}
	wantUndisturbed(t, pod)
	remove(t, pod)

	// With all withdrawn, the admin can unload the driver.
	run(t, "gpuwright", "gpu", "withdraw", ampere, "all")
	awaitGPUNode(t, ampere, v1alpha1.ReasonGPUWithdrawn, "0/2")
	awaitHandles(t, ampere, 0, 0)
	for args, want := range map[string]string{"nowhere 0": "not a GPU node", ampere + " 7": "has no GPU", ampere: "name a node and a GPU"} {
		if got := try(t, "", append([]string{"gpuwright", "gpu", "withdraw"}, strings.Fields(args)...)...); got.code != 2 || !strings.Contains(got.stderr, want) {
			t.Errorf("%s: %s", args, got)
		}
	}
	run(t, "gpuwright", "gpu", "clear", ampere, "0", "1")
	awaitHandles(t, ampere, 1, 1)

	// Nor is a hidden one held open.
	applyPolicy(t, "hide", "{nodeSelector: {matchLabels: {kubernetes.io/hostname: "+ampere+"}}, gpus: [{match: {indices: [0]}, hidden: true}]}")
	awaitHandles(t, ampere, 0, 1)
}

// awaitHandles waits until each GPU is held open by this many processes.
func awaitHandles(t *testing.T, node string, want ...int) {
	t.Helper()
	eventually(t, func() error {
		for i, gpu := range hardware(t, node).GPUs {
			if gpu.OpenHandles != want[i] {
				return fmt.Errorf("GPU %d has %d handles, want %d", i, gpu.OpenHandles, want[i])
			}
		}
		return nil
	})
}

func TestHealthIsWatchedAgainAfterTheProbeIsKilled(t *testing.T) {
	requireWatched(t)
	const find = `grep -lzx watch /proc/[0-9]*/cmdline 2>/dev/null | cut -d/ -f3 | while read p; do if grep -qs gpuwright-probe /proc/$p/comm; then echo $p; fi; done`
	killed := onNode(t, turing, find)
	onNode(t, turing, "kill -9 "+strings.Join(strings.Fields(killed), " "))
	eventually(t, func() error {
		if now := onNode(t, turing, find); now == "" || now == killed {
			return errors.New("no new probe watches")
		}
		return nil
	})
	awaitHandles(t, turing, 1, 1)
	breakGPU(t, turing, "1", "lost")
	awaitGPU(t, turing, 1, v1alpha1.ReasonGPULost)
}

func TestHealthOfTheOthersWhenAHiddenCardIsLost(t *testing.T) {
	requireWatched(t)
	user := start(t, workload(ampere, "latest", 1, "cuda-check --hold & "+idle))
	hidden := indexOf(t, user)
	setPolicy(t, ampere, fmt.Sprintf("gpus: [{match: {indices: [%d]}, hidden: true}]", hidden))
	awaitGPUNode(t, ampere, v1alpha1.ReasonGPUsReady, "1/2")
	// The pod has the one card open, and the watch only the other.
	awaitContext(t, ampere, hidden)
	awaitHandles(t, ampere, 1, 1)
	awaitWatched(t, ampere)
	incidents := getGPUNode(t, ampere).Status.Incidents
	breakGPU(t, ampere, fmt.Sprint(hidden), "lost")
	wantText(t, awaitFinding(t, 0, "node/"+ampere, v1alpha1.ReasonGPUDegraded).Evidence, "wants rebooted")
	if gpuNode := getGPUNode(t, ampere); gpuNode.Status.Count(v1alpha1.GPUHealthy) != 1 || len(gpuNode.Status.Incidents) != len(incidents) {
		t.Errorf("the other card was out: %+v", gpuNode.Status.Incidents)
	}
}
