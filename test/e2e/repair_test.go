//go:build e2e

package e2e

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
)

func awaitGone(t *testing.T, pod *corev1.Pod) {
	t.Helper()
	eventually(t, func() error {
		if err := cluster.Get(context.Background(), client.ObjectKeyFromObject(pod), &corev1.Pod{}); !apierrors.IsNotFound(err) {
			return fmt.Errorf("pod %s is still there (%w)", pod.Name, err)
		}
		return nil
	})
}

// protect gives a pod a disruption budget that allows no eviction.
func protect(t *testing.T, pod *corev1.Pod) (lift func()) {
	t.Helper()
	run(t, "kubectl", "label", "pod", pod.Name, "protected="+pod.Name)
	return apply(t, fmt.Sprintf("{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: %s}, spec: {minAvailable: 1, selector: {matchLabels: {protected: %[1]s}}}}", pod.Name))
}

func awaitResets(t *testing.T, node string, index, want int) {
	t.Helper()
	eventually(t, func() error {
		if got := hardware(t, node).GPUs[index].Resets; got != want {
			return fmt.Errorf("GPU %d of %s has been reset %d times, want %d", index, node, got, want)
		}
		return nil
	})
}

func TestHealthRepairResetsOneGPUAndEvictsOnlyItsPod(t *testing.T) {
	requireWatched(t)
	applyPolicy(t, "repair", "{health: {repair: Reset}}")
	victim, neighbor := start(t, workload(hopper, "latest", 1, job)), start(t, workload(hopper, "latest", 1, job))
	bad := indexOf(t, victim)
	resets, lift := hardware(t, hopper).GPUs[bad].Resets, protect(t, victim)
	breakGPU(t, hopper, fmt.Sprint(bad), "xid", "110")

	awaitCondition(t, hopper, v1alpha1.ConditionMaintenanceDue, v1alpha1.ReasonDraining, "disruption budget")
	awaitGPUNode(t, hopper, v1alpha1.ReasonGPUsReady, "7/8")
	onlyGPU(t, start(t, workload(hopper, "latest", 1, idle))) // the others stay on offer
	if got := scrapeAgent(t, hopper).find("gpuwright_maintenance", "kind", "Reset", "phase", "Draining"); len(got) != 1 {
		t.Errorf("the maintenance's series are %v", got)
	}
	restartAgent(t, hopper)
	wantUndisturbed(t, victim)

	lift()
	awaitGone(t, victim)
	awaitGPUNode(t, hopper, v1alpha1.ReasonGPUsReady, "8/8")
	awaitResets(t, hopper, bad, resets+1)
	awaitEvent(t, getNode(t, hopper), v1alpha1.ReasonRepairStarted, fmt.Sprint("the reset of GPU ", bad))
	wantUndisturbed(t, neighbor)

	// The probe that is stuck on a hung card does not stand in the way of its reset.
	awaitWatched(t, hopper)
	breakGPU(t, hopper, fmt.Sprint(bad), "hang")
	awaitResets(t, hopper, bad, resets+2)
	awaitGPU(t, hopper, bad, "")
	wantUndisturbed(t, neighbor)
}

func TestHealthRepairOfAGPUThatAnInitContainerAndAMonitorHold(t *testing.T) {
	requireWatched(t)
	applyPolicy(t, "repair", "{health: {repair: Reboot, maxRepairs: 1}}")
	pod, boot := startInitializing(t, turing), getNode(t, turing).Status.NodeInfo.BootID
	var bad string
	eventually(t, func() error {
		held := scrapeAgent(t, turing).find("gpuwright_gpu_allocated", "pod", pod.Name)
		if len(held) != 1 {
			return fmt.Errorf("the pod has %v", held)
		}
		bad = held[0].labels["gpu"]
		return nil
	})
	onNode(t, turing, "systemd-run --unit=monitor nvidia-smi --loop=1")
	awaitHandles(t, turing, 2, 2)
	breakGPU(t, turing, bad, "xid", "110")
	awaitGone(t, pod)
	awaitCondition(t, turing, v1alpha1.ConditionMaintenanceDue, v1alpha1.ReasonRepairBlocked, "another program")
	onNode(t, turing, "systemctl stop monitor")
	if gpuNode, _ := awaitGPUNode(t, turing, v1alpha1.ReasonGPUsReady, "2/2"); gpuNode.Status.Agent.BootID != boot {
		t.Error("the node was rebooted")
	}
}

func TestHealthRepairGoesFromResetToRebootAndThenGivesUp(t *testing.T) {
	requireWatched(t)
	applyPolicy(t, "repair", "{health: {repair: Reboot}}")
	neighbor, plain := start(t, workload(turing, "latest", 1, job)), start(t, workload(turing, "latest", 0, idle))
	bad, boot, lift := fmt.Sprint(1-indexOf(t, neighbor)), getNode(t, turing).Status.NodeInfo.BootID, protect(t, plain)
	breakGPU(t, turing, bad, "stubborn", "reboots")
	breakGPU(t, turing, bad, "xid", "95")

	// A reboot ends every pod, so every pod's budget counts.
	awaitEvent(t, getNode(t, turing), v1alpha1.ReasonRepairFailed, "the reset of GPU "+bad)
	awaitCondition(t, turing, v1alpha1.ConditionReady, v1alpha1.ReasonDraining, plain.Name)
	wantUndisturbed(t, neighbor) // which is not evicted for a reboot that cannot happen yet
	if node := getNode(t, turing); node.Status.NodeInfo.BootID != boot || !strings.Contains(fmt.Sprint(node.Spec.Taints), v1alpha1.TaintMaintenance) {
		t.Fatalf("the node has rebooted, or takes new pods: %v", node.Spec.Taints)
	}
	lift()
	awaitGone(t, neighbor)
	awaitCondition(t, turing, v1alpha1.ConditionMaintenanceDue, v1alpha1.ReasonRepairsExhausted, "2 repairs")
	gpuNode, _ := awaitGPUNode(t, turing, v1alpha1.ReasonGPUsReady, "1/2")
	if gpuNode.Status.Agent.BootID == boot || !gpuNode.Status.Repair.In(v1alpha1.MaintenanceFailed) && gpuNode.Status.Repair != nil {
		t.Errorf("in boot %s, which was %s, the repair is %+v", gpuNode.Status.Agent.BootID, boot, gpuNode.Status.Repair)
	}
	wantText(t, fmt.Sprint(gpuNode.Status.Incidents), "Beginning the reboot for GPU "+bad)
	onlyGPU(t, start(t, workload(turing, "latest", 1, idle)))

	// A reboot that helps.
	run(t, "lab", "gpu", turing, bad, "heal")
	run(t, "gpuwright", "gpu", "clear", turing, bad)
	awaitWatched(t, turing)
	boot = gpuNode.Status.Agent.BootID
	breakGPU(t, turing, bad, "lost")
	eventually(t, func() error {
		if gpuNode := getGPUNode(t, turing); gpuNode.Status.Agent.BootID == boot || !gpuNode.Status.Repair.In(v1alpha1.MaintenanceDone) || gpuNode.Spec.Maintenance != nil {
			return fmt.Errorf("the repair is %+v", gpuNode.Status.Repair)
		}
		return nil
	})
	awaitGPUNode(t, turing, v1alpha1.ReasonGPUsReady, "2/2")
}

func TestHealthRepairThatCannotBeMadeEvictsNothing(t *testing.T) {
	requireWatched(t)
	pod := start(t, workload(turing, "latest", 1, job))
	// The node is left with no way to reboot, as Talos is.
	const programs = "for program in /usr/bin/systemctl /usr/sbin/reboot; do "
	onNode(t, turing, programs+"if test -e $program -o -L $program; then mv $program $program.away; fi; done")
	defer onNode(t, turing, programs+"if test -e $program.away -o -L $program.away; then mv $program.away $program; fi; done")
	applyPolicy(t, "repair", "{health: {repair: Reboot, xids: [{codes: [110], action: Reboot}]}}")
	defer run(t, "kubectl", "delete", "gpupolicy", "repair")
	run(t, "gpuwright", "status", "--wait")
	breakGPU(t, turing, fmt.Sprint(1-indexOf(t, pod)), "xid", "110")
	awaitCondition(t, turing, v1alpha1.ConditionMaintenanceDue, v1alpha1.ReasonRepairBlocked, "neither systemctl nor reboot")
	if gpuNode, _ := awaitGPUNode(t, turing, v1alpha1.ReasonGPUsReady, "1/2"); gpuNode.Spec.Maintenance != nil {
		t.Errorf("the node has the grant %+v", gpuNode.Spec.Maintenance)
	}
	wantUndisturbed(t, pod)
}

func TestHealthRepairStopsWhenManyNodesFail(t *testing.T) {
	requireWatched(t)
	resets := map[string]int{}
	for _, node := range []string{hopper, ampere, turing} {
		resets[node] = hardware(t, node).GPUs[0].Resets
		breakGPU(t, node, "0", "xid", "119")
		awaitGPU(t, node, 0, v1alpha1.ReasonRecoveryRequired)
	}
	applyPolicy(t, "repair", "{health: {repair: Reset}, maintenance: {maxUnavailable: 3}}")
	for node := range resets {
		awaitCondition(t, node, v1alpha1.ConditionMaintenanceDue, v1alpha1.ReasonRepairStopped, "more than 2 nodes")
	}
	for node, before := range resets {
		if getGPUNode(t, node).Spec.Maintenance != nil || hardware(t, node).GPUs[0].Resets != before {
			t.Errorf("%s was repaired", node)
		}
	}

	// With one taken off the list, the others are repaired.
	run(t, "gpuwright", "gpu", "withdraw", turing, "0")
	for _, node := range []string{hopper, ampere} {
		awaitResets(t, node, 0, resets[node]+1)
		awaitGPU(t, node, 0, "")
	}
	awaitResets(t, turing, 0, resets[turing])
}

// Its nvidia-smi is not the host's. A cached driver has no daemon, so the agent keeps the cards in persistence mode, which a reset must not end.
func TestHealthRepairWithADriverOfOurs(t *testing.T) {
	requireWatched(t)
	const node = "managed"
	applyPolicy(t, "repair", "{health: {repair: Reset}}")
	addNode(t, node+":gpus=2xT4,driver=none")
	for _, source := range []v1alpha1.DriverSource{v1alpha1.DriverFromPod, v1alpha1.DriverFromCache} {
		awaitDriver(t, node, firstDriver, source)
		awaitWatched(t, node)
		run(t, "lab", "gpu", node, "1", "xid", "119")
		awaitResets(t, node, 1, 1)
		awaitGPU(t, node, 1, "")
		eventually(t, func() error {
			if source == v1alpha1.DriverFromCache && !hardware(t, node).GPUs[1].Persistent {
				return errors.New("the card has lost its persistence mode")
			}
			return nil
		})
		if source == v1alpha1.DriverFromPod {
			run(t, "lab", "reboot", node)
		}
	}
}
