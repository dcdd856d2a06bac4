//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/base/version"
)

// awaitAgentVersion waits until a node's only agent is of this version and has reported.
func awaitAgentVersion(t *testing.T, node, want string) {
	t.Helper()
	run(t, "kubectl", "rollout", "status", "-n", namespace, "daemonset/"+v1alpha1.AgentName, "--timeout", patience.String())
	eventually(t, func() error {
		if agent, pods := getGPUNode(t, node).Status.Agent, ownPods(t, v1alpha1.ComponentAgent, node); agent.Version != want || len(pods) != 1 {
			return fmt.Errorf("%s has %d agent pods and a report from %s, want one of %s", node, len(pods), agent.Version, want)
		}
		return nil
	})
}

// holdAgentRollout keeps the DaemonSet from making or deleting an agent's pod until the result is called.
func holdAgentRollout(t *testing.T, node string) (resume func()) {
	t.Helper()
	// An install tries out the agent's pod in a dry run, which has to pass.
	const isAgent = "request.namespace == 'gpuwright' && (request.operation == 'DELETE' || !request.dryRun) && " +
		"[object, oldObject].exists(pod, pod != null && pod.metadata.name.startsWith('gpuwright-agent'))"
	lift := apply(t, strings.Replace(refusing("pods", isAgent), "CREATE, UPDATE", "CREATE, DELETE", 1))
	eventually(t, func() error {
		got := try(t, "", "kubectl", "delete", "pod", "-n", namespace, ownPods(t, v1alpha1.ComponentAgent, node)[0].Name, "--dry-run=server")
		if !strings.Contains(got.stderr, "not in this house") {
			return fmt.Errorf("the admission policy is not in force: %s", got)
		}
		return nil
	})
	return func() {
		lift()
		run(t, "kubectl", "annotate", "-n", namespace, "daemonset/"+v1alpha1.AgentName, "example.com/retry=now") // cuts its back-off short
	}
}

// upgradeWitness is what a node shows of work that an upgrade must neither undo nor do again.
type upgradeWitness struct {
	DriverLoads, MIGInstancesMade int
	Containerd                    string
}

func witness(t *testing.T, node string, splitGPU int) upgradeWitness {
	t.Helper()
	machine := hardware(t, node)
	return upgradeWitness{machine.Loads, machine.GPUs[splitGPU].MIG.Created, runtimeState(t, node)}
}

// One node has all that the previous release can leave behind, since each further node would cost a driver's build.
func TestReleaseUpgradeKeepsJobsAndAllThatThePreviousReleaseSetUp(t *testing.T) {
	const (
		node             = "worker"
		splitGPU, badGPU = 0, 1
		withCDI          = "runtime: {enableCDI: true}, "
		splitting        = "gpus: [{match: {indices: [%s]}, mig: {3g.40gb: 2}}]"
	)
	requireAbsent(t)
	addNode(t, node+":driver=none,gpus=6xA100,containerd=1.7")
	t.Cleanup(func() { requireAbsent(t) })
	uneditedRuntime := onNode(t, node, listRuntimeFiles)

	t.Log("The previous release installs a driver, edits the runtime, splits a GPU, records a fault and begins a drain.")
	run(t, previousCLI, "install", "--registry", registry, "--set", onSteadyNode)
	policyFor(t, node, withCDI+fmt.Sprintf(splitting, fmt.Sprint(splitGPU)))
	awaitRuntime(t, node, "edited", func(gpuNode *v1alpha1.GPUNode) bool {
		return gpuNode.Status.RuntimeSettings != nil && gpuNode.Status.RuntimeSettings.Applied && atRest(gpuNode)
	})
	awaitOffer(t, node, counts{whole: 5, half: 2})
	awaitGrantReturned(t, node)
	awaitDriver(t, node, firstDriver, v1alpha1.DriverFromPod)
	awaitWatched(t, node)
	// This XID leaves no trace on the card, so the next agent can know of it only from the fault store.
	run(t, "lab", "gpu", node, fmt.Sprint(badGPU), "xid", "110")
	fault := awaitGPU(t, node, badGPU, v1alpha1.ReasonGPUError).Fault
	awaitOffer(t, node, counts{whole: 4, half: 2})
	onWhole, onMIG, protected := busyJob(t, node), start(t, requesting(node, half, 1, job)), start(t, workload(node, "latest", 1, job))
	drainedGPU, allowEviction := indexOf(t, protected), protect(t, protected)
	bothSplit := fmt.Sprintf(splitting, fmt.Sprint(splitGPU, ", ", drainedGPU))
	policyFor(t, node, withCDI+bothSplit)
	awaitCondition(t, node, v1alpha1.ConditionMaintenanceDue, v1alpha1.ReasonDraining, protected.Name, "disruption budget")
	awaitOffer(t, node, counts{whole: 3, half: 2})

	grant, driverPod, before := getGPUNode(t, node).Spec.Maintenance.ID, &awaitDriverPods(t, node, 1)[0], witness(t, node, splitGPU)
	wantNothingDisturbed := func(jobs ...*corev1.Pod) {
		t.Helper()
		for _, pod := range jobs {
			wantUndisturbed(t, pod)
		}
		wantStillRunning(t, driverPod)
		wantNoRestarts(t)
		if diff := cmp.Diff(before, witness(t, node, splitGPU)); diff != "" {
			t.Errorf("(-before +after):\n%s", diff)
		}
	}

	// The queue ends with this subtest: the previous release, to which the node goes back next, loses queued Jobs.
	upgraded := t.Run("under a queue", func(t *testing.T) {
		waiting := startQueue(t, node, whole)

		t.Log("The new controller and CRDs work with the old agents.")
		resume := holdAgentRollout(t, node)
		run(t, "gpuwright", "install", "--registry", registry, "--wait=false")
		run(t, "kubectl", "rollout", "status", "-n", namespace, "deployment/"+v1alpha1.ControllerName)
		unhide := apply(t, policyYAML("hide", "{nodeSelector: {matchLabels: {kubernetes.io/hostname: steady}}, gpus: [{hidden: true}]}"))
		awaitGPUNode(t, "steady", v1alpha1.ReasonGPUsHidden, "0/1")
		unhide()
		waiting.wantNoneLost("the controller's upgrade")
		if got := getGPUNode(t, node).Status.Agent.Version; got != previousVersion {
			t.Errorf("the agent is of %s while its rollout is held, want %s", got, previousVersion)
		}

		t.Log("The new agent takes over what the old one has left.")
		resume()
		awaitAgentVersion(t, node, version.Version)
		waiting.wantNoneLost("the agent's upgrade")
		wantText(t, try(t, "", previousCLI, "status").stderr, "this is gpuwright "+previousVersion, "cluster has "+version.Version)
		awaitGPUNode(t, node, v1alpha1.ReasonGPUsReady, "4/6")
		if diff := cmp.Diff(fault, awaitGPU(t, node, badGPU, v1alpha1.ReasonGPUError).Fault); diff != "" {
			t.Errorf("the fault (-before +after):\n%s", diff)
		}
		awaitCondition(t, node, v1alpha1.ConditionMaintenanceDue, v1alpha1.ReasonDraining, protected.Name, "disruption budget")
		if got := getGPUNode(t, node).Spec.Maintenance; got == nil || got.ID != grant {
			t.Errorf("the grant is %+v, want %s still", got, grant)
		}
		wantUndisturbed(t, protected)
		allowEviction()
		awaitGone(t, protected)
		awaitOffer(t, node, counts{whole: 3, half: 4})
		awaitGrantReturned(t, node)
		run(t, "lab", "gpu", node, fmt.Sprint(badGPU), "heal")
		run(t, "gpuwright", "gpu", "clear", node, fmt.Sprint(badGPU))
		run(t, "gpuwright", "status", "--wait")
		waiting.wantNoneLost("the rest of the maintenance")
	})
	if !upgraded {
		return
	}
	wantNothingDisturbed(onWhole, onMIG)

	t.Log("No data would be lost, so the way back is open.")
	run(t, previousCLI, "install")
	awaitAgentVersion(t, node, previousVersion)
	awaitDriver(t, node, firstDriver, v1alpha1.DriverFromPod)
	another := start(t, workload(node, "latest", 1, idle))
	onlyGPU(t, another)
	remove(t, another)
	wantNothingDisturbed(onWhole, onMIG)

	t.Log("The new release boots from the old one's driver cache, and undoes the old one's edit of the runtime.")
	run(t, "gpuwright", "install")
	awaitAgentVersion(t, node, version.Version)
	wantNothingDisturbed(onWhole, onMIG)
	remove(t, onWhole)
	remove(t, onMIG)
	run(t, "lab", "mirror", node, "off")
	run(t, "lab", "reboot", node)
	if injection := awaitDriver(t, node, firstDriver, v1alpha1.DriverFromCache).Status.Injection; injection.Method != v1alpha1.InjectionCDI {
		t.Errorf("injection is %+v", injection)
	}
	awaitOffer(t, node, counts{whole: 4, half: 4})
	afterReboot := start(t, requesting(node, half, 1, idle))
	onlyMIGDevice(t, afterReboot, "3g.40gb")
	remove(t, afterReboot)
	policyFor(t, node, bothSplit)
	awaitRuntime(t, node, "left alone", func(gpuNode *v1alpha1.GPUNode) bool { return gpuNode.Status.RuntimeSettings == nil && atRest(gpuNode) })
	if diff := cmp.Diff(uneditedRuntime, onNode(t, node, listRuntimeFiles)); diff != "" {
		t.Errorf("the runtime's files (-before +after):\n%s", diff)
	}
}
