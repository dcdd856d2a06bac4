//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/model/findings"
)

// restartContainer ends a pod's container, and returns the kubelet's message if the next start is refused.
func restartContainer(t *testing.T, pod *corev1.Pod) (refusal string) {
	t.Helper()
	before := pod.Status.ContainerStatuses[0].RestartCount
	// A kubelet that has just started knows no pods yet.
	eventually(t, func() error {
		if got := tryIn(t, pod, "true"); got.code != 0 {
			return fmt.Errorf("pod %s cannot be entered: %s", pod.Name, got)
		}
		return nil
	})
	tryIn(t, pod, "kill 1")
	awaitPod(t, pod, "restarted or refused", func() bool {
		status := pod.Status.ContainerStatuses[0]
		if waiting := status.State.Waiting; waiting != nil && strings.Contains(waiting.Message, "out of date") {
			refusal = waiting.Message
		}
		return refusal != "" || status.RestartCount > before && findings.PodReady(pod)
	})
	return refusal
}

// wantSafeRestart checks the two safe outcomes: CDI follows the change, and plain mounts refuse to start.
func wantSafeRestart(t *testing.T, pod *corev1.Pod, own, cause string) {
	t.Helper()
	refusal := restartContainer(t, pod)
	if runtimeNodes[pod.Spec.NodeName] == v1alpha1.InjectionMounts {
		wantText(t, refusal, cause, "Delete the pod")
	} else if refusal != "" || onlyGPU(t, pod) != own {
		t.Errorf("the pod did not get %s again: %s", own, refusal)
	}
}

func TestRestartAfterRenumberingNeverGetsAnotherGPU(t *testing.T) {
	requireInstalled(t)
	onEachRuntime(t, func(t *testing.T, node string) {
		first, second := start(t, workload(node, "latest", 1, idle)), start(t, workload(node, "latest", 1, idle))
		firstGPU, secondGPU := onlyGPU(t, first), onlyGPU(t, second)

		// An agent that did not give the answer still accepts it, while nothing has changed.
		restartAgent(t, node)
		if refusal := restartContainer(t, first); refusal != "" || onlyGPU(t, first) != firstGPU {
			t.Fatalf("a plain restart did not get %s again: %s", firstGPU, refusal)
		}

		run(t, "lab", "gpu", node, "renumber")
		wantSafeRestart(t, second, secondGPU, "renumbered")
		remove(t, second)
		if got := onlyGPU(t, start(t, workload(node, "latest", 1, idle))); got != secondGPU {
			t.Errorf("a new pod got %s, want the free %s", got, secondGPU)
		}
	})
}

func TestRestartAfterADriverChangeNeverGetsABrokenMount(t *testing.T) {
	requireInstalled(t)
	onEachRuntime(t, func(t *testing.T, node string) {
		const newVersion = "595.91.07"
		oldVersion := hardware(t, node).DriverVersion
		pod := start(t, workload(node, "latest", 1, idle))
		own := onlyGPU(t, pod)

		run(t, "lab", "gpu", node, "driver", newVersion)
		t.Cleanup(func() { run(t, "lab", "gpu", node, "driver", oldVersion) })
		wantSafeRestart(t, pod, own, "the driver is now "+newVersion)
		if stray := onNode(t, node, "find /usr -xdev -type d -name '*.so*'"); stray != "" {
			t.Errorf("the runtime made directories for missing libraries:\n%s", stray)
		}
		fresh := start(t, workload(node, "latest", 1, idle))
		onlyGPU(t, fresh)
		wantText(t, in(t, fresh, "nvidia-smi --query-gpu=driver_version --format=csv,noheader"), newVersion)
	})
}
