//go:build e2e && queue

package e2e

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/model/findings"
)

var queueModeNames = flag.String("modes", "whole,slices,mig,dra", "the ways of offering GPUs that the queue is tried with")

// queueMode is a way to offer the node `eight` to 8 pods at a time, on GPUs 0 to 3 at least.
type queueMode struct {
	name, resource, allocation, rules string
	// podsPerGPU is how many Jobs a faulty GPU takes with it.
	podsPerGPU int
}

var queueModes = []queueMode{
	{"whole", whole, "DevicePlugin", "{}", 1},
	{"slices", whole, "DevicePlugin", "{match: {indices: [0, 1, 2, 3]}, timeSlicing: {replicas: 2}}, {hidden: true}", 2},
	{"mig", half, "DevicePlugin", "{match: {indices: [0, 1, 2, 3]}, mig: {3g.40gb: 2}}, {hidden: true}", 2},
	{"dra", v1alpha1.DRADriver, "DRA", "{}", 1},
}

// setPolicy gives the node the mode's rules, after these, and returns when it serves by them.
func (m queueMode) setPolicy(t *testing.T, rules ...string) {
	t.Helper()
	setPolicy(t, eight, fmt.Sprintf("allocation: %s, gpus: [%s]", m.allocation, strings.Join(append(rules, m.rules), ", ")))
	run(t, "gpuwright", "status", "--wait")
}

func inEachMode(t *testing.T, test func(*testing.T, queueMode, *queue)) {
	t.Helper()
	for _, mode := range queueModes {
		if slices.Contains(strings.Split(*queueModeNames, ","), mode.name) {
			t.Run(mode.name, func(t *testing.T) {
				requireInstalled(t)
				mode.setPolicy(t)
				test(t, mode, startQueue(t, eight, mode.resource))
			})
		}
	}
}

func TestQueueLosesNoJobToAPlannedChange(t *testing.T) {
	inEachMode(t, func(t *testing.T, mode queueMode, jobs *queue) {
		for _, change := range []struct {
			name string
			make func()
		}{
			{"an upgrade", func() { run(t, "gpuwright", "install", "--set", "logLevel="+otherLogLevel(t)) }},
			{"a restart of the agent", func() { restartAgent(t, eight) }},
			{"a withdrawal as the controller restarts", func() {
				must(t, cluster.Delete(t.Context(), &ownPods(t, v1alpha1.ComponentController, "")[0]))
				run(t, "gpuwright", "gpu", "withdraw", eight, "0", "1", "2")
				jobs.awaitProgress()
				run(t, "gpuwright", "gpu", "clear", eight, "all")
			}},
			{"a policy that hides one GPU and splits another", func() {
				mode.setPolicy(t, "{match: {indices: [1]}, hidden: true}", "{match: {indices: [2]}, mig: {1g.10gb: 1}}")
			}},
			{"a switch between the device plugin and DRA", func() {
				if mode.name == "whole" || mode.name == "dra" { // DRA has no time slices
					other := mode
					other.allocation = map[string]string{"DRA": "DevicePlugin", "DevicePlugin": "DRA"}[mode.allocation]
					other.setPolicy(t)
					mode.setPolicy(t)
				}
			}},
			{"a policy that renames a GPU", func() {
				if mode.allocation != "DRA" { // claims have no resource names
					mode.setPolicy(t, "{match: {indices: [3]}, resourceName: example.com/gpu}")
				}
			}},
		} {
			awaitNodeUpdate(t, eight)
			change.make()
			jobs.wantNoneLost(change.name)
		}
		jobs.finish()
	})
}

// otherLogLevel is a value that replaces every pod of gpuwright's.
func otherLogLevel(t *testing.T) string {
	t.Helper()
	if slices.Contains(ownPods(t, v1alpha1.ComponentAgent, eight)[0].Spec.Containers[0].Args, "-log-level=debug") {
		return "info"
	}
	return "debug"
}

func TestQueueLosesFewJobsToAFault(t *testing.T) {
	inEachMode(t, func(t *testing.T, mode queueMode, jobs *queue) {
		wantAtMost := func(limit int, through string) {
			t.Helper()
			jobs.awaitProgress()
			lost := jobs.newlyLost()
			if t.Logf("%d Jobs failed through %s", len(lost), through); len(lost) > limit {
				t.Errorf("want at most %d:\n%s", limit, strings.Join(lost, "\n"))
			}
		}
		resets := hardware(t, eight).GPUs[1].Resets
		awaitNodeUpdate(t, eight)
		breakGPU(t, eight, "1", "xid", "119")
		t.Cleanup(func() { run(t, "gpuwright", "gpu", "clear", eight, "1") })
		awaitNodeUpdate(t, eight)
		wantAtMost(mode.podsPerGPU+2, "a GPU's fault")

		applyPolicy(t, "repair", "{health: {repair: Reset}}")
		eventually(t, func() error {
			if hardware(t, eight).GPUs[1].Resets == resets {
				return fmt.Errorf("GPU 1 of %s has not been reset", eight)
			}
			return nil
		})
		run(t, "gpuwright", "status", "--wait")
		jobs.wantNoneLost("a reset")

		// The kubelet rejects the pods that are bound before anybody can know, of which there is at most one for each of the 8 devices.
		awaitNodeUpdate(t, eight)
		kill(t, &ownPods(t, v1alpha1.ComponentAgent, eight)[0], "true")
		wantAtMost(8, "an agent that was killed")
		restartAgent(t, eight) // a new pod has no back-off to sit out
		jobs.wantNoneLost("a restart of the agent")

		awaitNodeUpdate(t, eight)
		must(t, cluster.Delete(t.Context(), &ownPods(t, v1alpha1.ComponentController, "")[0]))
		kill(t, &ownPods(t, v1alpha1.ComponentAgent, eight)[0], "true")
		wantAtMost(8, "an agent that was killed as the controller restarted")
		jobs.finish()
		restartAgent(t, eight)
	})
}

func TestQueueLosesNoJobToAMaintenanceOfTheWholeNode(t *testing.T) {
	requireInstalled(t)
	jobs := startQueue(t, four, whole)
	awaitNodeUpdate(t, four)
	setPolicy(t, four, "driver: {version: 595.91.07}")
	run(t, "gpuwright", "status", "--wait")
	if got := getGPUNode(t, four).Status.Driver.Version; got != "595.91.07" {
		t.Fatalf("the driver is %s", got)
	}
	jobs.wantNoneLost("a change of driver")

	// On k3s the kubelet restarts with the runtime.
	setPolicy(t, four, "driver: {version: 595.91.07}, runtime: {enableCDI: true}")
	if status := run(t, "gpuwright", "status", "--wait"); strings.Contains(status, string(v1alpha1.ReasonChangingRuntime)) {
		t.Errorf("the wait ended during the change:\n%s", status)
	}
	if node := getNode(t, four); len(node.Spec.Taints) > 0 || getGPUNode(t, four).Status.Injection.Method != v1alpha1.InjectionCDI {
		t.Errorf("the wait ended with the taints %v, or without CDI", node.Spec.Taints)
	}
	jobs.wantNoneLost("a restart of the runtime and the kubelet")
	jobs.finish()
}

// Only the Node's allocatable holds these pods back.
func TestQueueOfPodsThatTolerateEveryTaint(t *testing.T) {
	requireInstalled(t)
	jobs := startQueue(t, eight, whole, func(pod *corev1.PodSpec) {
		pod.Tolerations = []corev1.Toleration{{Operator: corev1.TolerationOpExists}}
	})
	awaitNodeUpdate(t, eight)
	restartAgent(t, eight)
	jobs.wantNoneLost("a restart of the agent")
	jobs.finish()
}

func TestQueueUsesTheGPUBesideAPodOnAWithdrawnOne(t *testing.T) {
	requireInstalled(t)
	setPolicy(t, eight, "gpus: [{match: {indices: [0, 1]}}, {hidden: true}]")
	awaitOffer(t, eight, counts{whole: 2})
	holder := start(t, workload(eight, "latest", 1, job))
	index := fmt.Sprint(indexOf(t, holder))
	run(t, "gpuwright", "gpu", "withdraw", eight, index)
	t.Cleanup(func() { run(t, "gpuwright", "gpu", "clear", eight, index) })
	awaitGPUNode(t, eight, v1alpha1.ReasonGPUsReady, "1/8")

	// The scheduler counts the holder's request, so the other GPU is free only if the holder's own is counted too.
	second := start(t, workload(eight, "latest", 1, idle))
	if onlyGPU(t, second) == onlyGPU(t, holder) {
		t.Error("the second pod got the withdrawn GPU")
	}
	// When the holder goes, its place must not be given to a pod that waits.
	waiting := create(t, workload(eight, "latest", 1, idle))
	eventually(t, func() error {
		if must(t, cluster.Get(t.Context(), client.ObjectKeyFromObject(waiting), waiting)); findings.Unschedulable(waiting) == "" {
			return fmt.Errorf("the third pod is %+v", waiting.Status)
		}
		return nil
	})
	remove(t, holder)
	awaitAllocatable(t, eight, 1)
	remove(t, second)
	awaitPod(t, waiting, "running", func() bool { return findings.PodReady(waiting) })
}

func TestQueueUsesTheGPUBesideAPodThatBlocksADrain(t *testing.T) {
	requireInstalled(t)
	const twoGPUs = "{match: {indices: [0, 1]}}, {hidden: true}"
	setPolicy(t, eight, "gpus: ["+twoGPUs+"]")
	awaitOffer(t, eight, counts{whole: 2})
	holder := start(t, workload(eight, "latest", 1, job))
	protect(t, holder)
	setPolicy(t, eight, fmt.Sprintf("gpus: [{match: {indices: [%d]}, mig: {3g.40gb: 2}}, %s]", indexOf(t, holder), twoGPUs))
	awaitDue(t, eight, v1alpha1.ReasonDraining, holder.Name, "disruption budget")

	if second := start(t, workload(eight, "latest", 1, idle)); onlyGPU(t, second) == onlyGPU(t, holder) {
		t.Error("the second pod got the withheld GPU")
	}
	wantUndisturbed(t, holder)
}

func TestQueueOutlastsAFrozenAgent(t *testing.T) {
	requireInstalled(t)
	agent := &ownPods(t, v1alpha1.ComponentAgent, eight)[0]
	_, id, _ := strings.Cut(agent.Status.ContainerStatuses[0].ContainerID, "://")
	onNode(t, eight, "ctr -n k8s.io task kill -s SIGSTOP "+id)
	t.Cleanup(func() { restartAgent(t, eight) })

	// The kubelet admits pods one at a time, and waits without end for a device plugin's answer.
	create(t, workload(eight, "latest", 1, idle))
	start(t, workload(eight, "latest", 0, idle))
	awaitPod(t, agent, "restarted", func() bool { return agent.Status.ContainerStatuses[0].RestartCount > 0 && findings.PodReady(agent) })
}
