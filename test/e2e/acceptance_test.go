//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/cli/gpuadmin"
	"github.com/gpuwright/gpuwright/internal/cli/smoketest"
	"github.com/gpuwright/gpuwright/internal/node/probe"
)

// testGPUs runs `gpuwright test` on one node, and returns the first letter of each card's result.
func testGPUs(t *testing.T, node string, flags ...string) (letters string, cards []smoketest.Card) {
	t.Helper()
	got := try(t, "", append([]string{"gpuwright", "test", node, "-o", "json"}, flags...)...)
	result := decode[struct{ Nodes []smoketest.Result }](t, got.stdout).Nodes[0]
	for _, card := range result.GPUs {
		letters += string(card.Result[:1])
	}
	if t.Log(got); (got.code == 0) != (result.Result == smoketest.Passed) {
		t.Errorf("the exit code is %d", got.code)
	}
	return letters, result.GPUs
}

var briefly = []string{"--thorough", "--duration=5s"}

// setReadings lasts until the test ends, and then sets the others.
func setReadings(t *testing.T, node string, index int, readings, afterwards string) (undo func()) {
	t.Helper()
	set := func(values string) {
		run(t, append([]string{"lab", "gpu", node, fmt.Sprint(index), "set"}, strings.Fields(values)...)...)
	}
	set(readings)
	return until(t, func() { set(afterwards) })
}

// awaitHistory waits for a card's history to end with entries for these reasons, in this order, with any others between them.
func awaitHistory(t *testing.T, node string, index int, reasons ...v1alpha1.Reason) (card gpuadmin.Card) {
	t.Helper()
	eventually(t, func() error {
		got := try(t, "", "gpuwright", "gpu", "history", node, fmt.Sprint(index), "-o", "json")
		if got.code != 0 {
			return fmt.Errorf("%s", got)
		}
		card = decode[gpuadmin.History](t, got.stdout).GPUs[0]
		missing := reasons
		for _, entry := range card.Entries {
			if len(missing) > 0 && entry.Reason == missing[0] {
				missing = missing[1:]
			}
		}
		if len(missing) > 0 {
			return fmt.Errorf("the history lacks %s: %+v", missing, card.Entries)
		}
		return nil
	})
	return card
}

func TestHealthThoroughTestFindsExactlyTheBadCardsOfEight(t *testing.T) {
	requireWatched(t)
	job := start(t, workload(hopper, "latest", 1, job))
	busy := indexOf(t, job)
	bad := slices.DeleteFunc([]int{0, 1, 2, 3, 4, 5, 6, 7}, func(index int) bool { return index == busy })[:4]
	run(t, "lab", "gpu", hopper, "noise", "7")
	breakGPU(t, hopper, fmt.Sprint(bad[0]), "corrupt", "memory")
	mend := setReadings(t, hopper, bad[1], "speed=70", "speed=100")
	setReadings(t, hopper, bad[2], "temp=97", "temp=40")
	setReadings(t, hopper, bad[3], "pcie-width=8", "pcie-width=16")
	run(t, "kubectl", "cordon", hopper)
	defer run(t, "kubectl", "uncordon", hopper)

	want := []byte("PPPPPPPP")
	want[busy], want[bad[0]], want[bad[1]], want[bad[2]], want[bad[3]] = 'S', 'F', 'F', 'F', 'F'
	got, cards := testGPUs(t, hopper, briefly...)
	if got != string(want) {
		t.Fatalf("the results are %s, want %s", got, want)
	}
	for i, words := range []string{"corrupts data", "arithmetic is", "97 °C", "x8 of x16"} {
		wantText(t, cards[bad[i]].Message, words)
	}
	if m := cards[bad[0]].Measured; m.TestedMemoryMiB < 80_000 {
		t.Errorf("measured %+v", m)
	}
	awaitGPUNode(t, hopper, v1alpha1.ReasonGPUsReady, "4/8")
	wantStillRunning(t, job)

	// The faults outlast a reboot, which also ends the simulated causes of three. A card comes back when it passes.
	remove(t, job)
	mend()
	run(t, "lab", "reboot", hopper, "--hard")
	awaitGPUNode(t, hopper, v1alpha1.ReasonGPUsReady, "4/8")
	if got, _ := testGPUs(t, hopper, briefly...); got != "PPPPPPPP" {
		t.Errorf("the results are %s", got)
	}
	awaitGPUNode(t, hopper, v1alpha1.ReasonGPUsReady, "8/8")
	card := awaitHistory(t, hopper, bad[1], v1alpha1.ReasonTestFailed, v1alpha1.ReasonTestPassed, v1alpha1.ReasonGPURecovered)
	wantText(t, run(t, "gpuwright", "gpu", "history", hopper, card.Serial), "Serial 132", "TestFailed", "arithmetic is")
}

func TestHealthQuickTestWithdrawsTheCardThatCorrupts(t *testing.T) {
	requireWatched(t)
	breakGPU(t, turing, "1", "corrupt")
	if got, _ := testGPUs(t, turing); got != "PF" {
		t.Errorf("the results are %s", got)
	}
	awaitGPU(t, turing, 1, v1alpha1.ReasonTestFailed)
	awaitAllocatable(t, turing, 1)
}

func TestHealthTestsTakeTheCardsOfPodsThatHaveJustEnded(t *testing.T) {
	requireWatched(t)
	wantPassed := func(after string, flags ...string) {
		if got, _ := testGPUs(t, turing, flags...); got != "PP" {
			t.Errorf("after %s, the results of test %v are %s", after, flags, got)
		}
	}
	for _, flags := range [][]string{briefly, nil} {
		pod := start(t, workload(turing, "latest", 2, job))
		// An idle time of a whole period shows that the grant is old, and that a reading has the process.
		eventually(t, func() error {
			if idle := scrapeAgent(t, turing).find("gpuwright_gpu_idle_seconds", "pod", pod.Name); len(idle) == 0 || idle[0].value < probe.Period.Seconds() {
				return errors.New("the pod is still new")
			}
			return nil
		})
		remove(t, pod)
		wantPassed("a long pod", flags...)
	}
	// Each quick test ends with a short pod of its own.
	wantPassed("a short pod")
	wantPassed("a short pod", briefly...)
	awaitAllocatable(t, turing, 2)
}

func TestHealthCardsThatFailAlikeStayInServiceAndAnInterruptCallsATestOff(t *testing.T) {
	requireWatched(t)
	breakGPU(t, ampere, "0", "corrupt", "arithmetic")
	breakGPU(t, ampere, "1", "corrupt", "arithmetic")
	if got, _ := testGPUs(t, ampere, briefly...); got != "II" {
		t.Errorf("the results are %s", got)
	}
	gpuNode, _ := awaitGPUNode(t, ampere, v1alpha1.ReasonGPUsReady, "2/2")
	wantWarning(t, gpuNode, v1alpha1.ReasonTestInconclusive, "fail alike")

	long := exec.CommandContext(t.Context(), "gpuwright", "test", ampere, "--thorough", "--duration=30m")
	must(t, long.Start())
	awaitContext(t, ampere, 0)
	awaitAllocatable(t, ampere, 0)
	queued := create(t, workload(ampere, "latest", 1, idle))
	startAgentAfresh(t, ampere)
	awaitGPU(t, ampere, 1, v1alpha1.ReasonGPUTesting)
	must(t, long.Process.Signal(syscall.SIGINT))
	_ = long.Wait() // which reports the interrupt
	awaitPod(t, queued, "to run", func() bool { return queued.Status.Phase == "Running" })
	awaitGPUNode(t, ampere, v1alpha1.ReasonGPUsReady, "2/2")
}

func TestHealthPolicyHasGPUsTestedAndTakesNoneFromAJob(t *testing.T) {
	requireWatched(t)
	const fresh = "fresh"
	applyPolicy(t, "accept", "{health: {test: {newGPUs: true, afterRepair: true, afterDriverChange: true, duration: 5s}}}")
	awaitTest := func(index int, after *v1alpha1.GPUTest) (gpu v1alpha1.GPU) {
		t.Helper()
		eventually(t, func() error {
			if gpu = getGPUNode(t, fresh).Status.GPUs[index]; !gpu.Test.Is(v1alpha1.TestPassed) || after != nil && !after.Time.Before(&gpu.Test.Time) {
				return fmt.Errorf("GPU %d has the test %+v", index, gpu.Test)
			}
			return nil
		})
		return gpu
	}
	addNode(t, fresh+":gpus=2xA100")
	job := start(t, workload(fresh, "latest", 1, idle))
	busy := indexOf(t, job)
	first := getGPUNode(t, fresh).Status.GPUs
	if !first[0].Test.Is(v1alpha1.TestPassed) || !first[1].Test.Is(v1alpha1.TestPassed) || getGPUNode(t, turing).Status.GPUs[0].HasProblem(v1alpha1.ReasonGPUTesting) {
		t.Fatalf("a pod runs before the new cards have passed, or an old card is taken for new: %+v", first)
	}

	free := fmt.Sprint(1 - busy)
	run(t, "lab", "gpu", fresh, free, "xid", "119")
	awaitGPU(t, fresh, 1-busy, v1alpha1.ReasonRecoveryRequired)
	run(t, "lab", "gpu", fresh, free, "heal")
	repaired := awaitTest(1-busy, first[1-busy].Test)

	applyPolicy(t, "accept", "{nodeSelector: {matchLabels: {kubernetes.io/hostname: fresh}}, health: {test: {afterDriverChange: true, schedule: '* * * * *', duration: 5s}}}")
	awaitTest(1-busy, repaired.Test)
	if status := getGPUNode(t, fresh).Status; status.ScheduledTest == nil || !status.GPUs[busy].Test.Time.Equal(&first[busy].Test.Time) {
		t.Errorf("the test was no operation, or has reached the busy card: %+v", status.GPUs[busy].Test)
	}
	wantStillRunning(t, job)

	applyPolicy(t, "accept", "{health: {test: {afterDriverChange: true, duration: 5s}}}")
	remove(t, job)
	run(t, "lab", "gpu", fresh, "driver", nextDriver)
	run(t, "lab", "reboot", fresh)
	if measured := awaitTest(busy, first[busy].Test).Measured; measured.Driver != nextDriver {
		t.Errorf("measured %+v", measured)
	}
}

func TestHealthFleetComparisonWithdrawsALoneStraggler(t *testing.T) {
	requireWatched(t)
	for _, node := range []string{"one", "two"} {
		addNode(t, node+":gpus=1xT4")
		awaitGPUNode(t, node, v1alpha1.ReasonGPUsReady, "1/1")
	}
	run(t, "lab", "gpu", "two", "0", "set", "speed=75")
	got := try(t, "", append([]string{"gpuwright", "test", turing, "one", "two"}, briefly...)...)
	wantText(t, got.stdout, "TFLOPS", "GPU 0 failed", "Across the fleet, its arithmetic is 7")
	wantText(t, got.stderr, "one: Testing memory")
	awaitGPU(t, "two", 0, v1alpha1.ReasonGPUWithdrawn)
	awaitHistory(t, "two", 0, v1alpha1.ReasonGPUWithdrawn)
	if awaitGPU(t, "one", 0, ""); got.code != 1 {
		t.Error(got)
	}
}

func TestHealthWarnsOfWhatSlowsAJob(t *testing.T) {
	requireWatched(t)
	setReadings(t, ampere, 0, "temp=97 pcie-replays=50000", "temp=32 pcie-replays=0")
	setReadings(t, ampere, 1, "pcie-width=4 nvlink-errors=500 throttle=128", "pcie-width=16 nvlink-errors=0 throttle=1")
	causes := []string{"is throttled for heat", "is replaying PCIe packets", "link of x4, where it can have x16", "errors on its NVLinks", "power supply"}
	awaitWarnings(t, ampere, func(warnings string) bool {
		return !slices.ContainsFunc(causes, func(cause string) bool { return !strings.Contains(warnings, cause) })
	})
	wantText(t, run(t, "gpuwright", "doctor"), append(causes, "GPUSlowed")...)
	wantText(t, run(t, "gpuwright", "top", ampere), append(causes, "Healthy (slowed)")...)
	restartAgent(t, ampere) // so that no warning lingers
}

func TestHealthReadsTheKernelsLogForWhatNoAgentHeard(t *testing.T) {
	requireWatched(t)
	// Nothing but the XID itself tells of this fault.
	agent := ownPods(t, v1alpha1.ComponentAgent, turing)[0]
	_, id, _ := strings.Cut(agent.Status.ContainerStatuses[0].ContainerID, "://")
	onNode(t, turing, "ctr -n k8s.io task kill "+id+" -s SIGSTOP; pkill -KILL -x gpuwright-probe")
	breakGPU(t, turing, "0", "xid", "46")
	kill(t, &agent, "true")
	wantText(t, awaitGPU(t, turing, 0, v1alpha1.ReasonGPUError).Problem.Evidence, "XID 46")
	wantText(t, fmt.Sprint(awaitHistory(t, turing, 0, v1alpha1.ReasonXIDLogged, v1alpha1.ReasonGPUError).Entries), "NVRM: Xid (PCI:0000:1a:00): 46")

	// It is read once.
	run(t, "gpuwright", "gpu", "clear", turing, "0")
	restartAgent(t, turing)
	awaitGPUNode(t, turing, v1alpha1.ReasonGPUsReady, "2/2")
}

func noticesWhatBecomesOfTheFabric(t *testing.T, node string) {
	policyFor(t, node, "health: {test: {newGPUs: true, duration: 5s}}")
	addNode(t, node+":driver=none,gpus=2xH100")
	awaitAllocatable(t, node, 2)
	if test := getGPUNode(t, node).Status.GPUs[0].Test; !test.Is(v1alpha1.TestPassed) {
		t.Errorf("a new card is offered with the test %+v", test)
	}
	run(t, "lab", "gpu", node, "sxid", "20034", "fatal")
	awaitWarnings(t, node, func(warnings string) bool {
		return strings.Contains(warnings, "NVSwitchError") && strings.Contains(warnings, "20034")
	})
	awaitGPUNode(t, node, v1alpha1.ReasonGPUsReady, "2/2")
	onNode(t, node, "pkill -KILL nv-fabric")
	awaitReason(t, node, v1alpha1.ReasonFabricNotReady)
	awaitAllocatable(t, node, 0)
}

func buildsAndLoadsGPUDirect(t *testing.T, node string) {
	release := addHeldBack(t, node, "gpus=2xH100")
	var hashes []string
	for _, name := range []string{"gds-nvidia-fs-2.28.4", "gdrcopy-2.5.2"} {
		hashes = append(hashes, strings.Fields(onNode(t, node, "busybox wget -qO- "+archives+"/gpudirect/"+name+".tar.gz | sha256sum"))[0])
	}
	policy := func(version string, hashes ...string) {
		policyFor(t, node, fmt.Sprintf("imexChannels: [0], driver: {version: %q, gpuDirect: {peerMemory: true, storage: true, gdrCopy: true}, archive: {url: %q, sha256: [%s]}}",
			version, archives, strings.Join(hashes, ",")))
	}
	onNode(t, node, "mkdir -p /run/mellanox/drivers/usr/src/ofa_kernel/default /run/udev /dev/infiniband; mknod /dev/infiniband/uverbs0 c 1 3")
	policy(firstDriver)
	release()
	awaitReason(t, node, v1alpha1.ReasonWaitingForOFED)
	onNode(t, node, "touch /run/mellanox/drivers/.driver-ready")
	awaitReason(t, node, v1alpha1.ReasonDriverArchiveUnusable, "not pinned")
	policy(firstDriver, hashes...)

	wantAll := func(version string, source v1alpha1.DriverSource) {
		t.Helper()
		status := awaitDriver(t, node, version, source).Status
		if got := fmt.Sprint(*status.GPUDirect, *status.GPUs[0].NearestNIC); got != "{true  [nvidia-peermem nvidia-fs gdrdrv]} {mlx5_2 0000:1c:00.0 PCIeSwitch}" || len(status.Warnings) > 0 {
			t.Errorf("got %s and %v", got, status.Warnings)
		}
		pod := start(t, workload(node, "latest", 1, idle))
		in(t, pod, "ls /dev/gdrdrv /dev/nvidia-fs0 /dev/nvidia-fs15 /run/udev /dev/nvidia-caps-imex-channels/channel0 && test ! -e /dev/infiniband")
		remove(t, pod)
	}
	wantAll(firstDriver, v1alpha1.DriverFromBuild)
	policy(nextDriver, hashes...)
	wantAll(nextDriver, v1alpha1.DriverFromBuild)
	run(t, "lab", "mirror", node, "off")
	run(t, "lab", "reboot", node, "--hard")
	onNode(t, node, "mkdir -p /run/udev")
	restartAgent(t, node)
	wantAll(nextDriver, v1alpha1.DriverFromCache)
}
