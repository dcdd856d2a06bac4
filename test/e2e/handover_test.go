//go:build e2e

package e2e

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/lab/gpusim"
)

// NVIDIA's operator has its driver pod and CDI on one node. On the other it has the host's driver, its runtime as the default, and time slices.
const cdiNode, envvarNode = "cdi", "envvar"

var handoverNodes = []string{cdiNode + ":driver=none,gpus=2xT4", envvarNode + ":containerd=1.7,gpus=1xT4"}

// moved is the JSON of takeover and handback.
type moved struct {
	Nodes []struct {
		Name, Stage, Result, Message, Driver, Unseen string
		Stops, Evicts                                []string
		Dependents                                   []struct{ Pod, Need string }
		Objections                                   []struct{ Message string }
	}
}

func move(t *testing.T, code int, args ...string) moved {
	t.Helper()
	got := try(t, "", slices.Concat([]string{"gpuwright", args[0], "-o", "json", "--timeout", patience.String()}, args[1:])...)
	if t.Logf("%s\n%s", args, got.stderr); got.code != code {
		t.Fatalf("%s: %s", args, got)
	}
	return decode[moved](t, got.stdout)
}

// requireBeside leaves both nodes with NVIDIA's operator, and gpuwright standing aside. It returns their labels under nvidia.com/.
func requireBeside(t *testing.T) map[string]map[string]string {
	t.Helper()
	if try(t, "", "kubectl", "get", "namespace", nvidiaNamespace).code != 0 {
		installNVIDIA(t)
	}
	requireInstalled(t)
	move(t, 0, "handback", "--all")
	labels := map[string]map[string]string{}
	for node := range gfdLabels {
		awaitReason(t, node, v1alpha1.ReasonLeftToNVIDIA, "gpuwright takeover "+node)
		labels[node] = nvidiaLabels(t, node)
	}
	return labels
}

func nvidiaLabels(t *testing.T, node string) map[string]string {
	t.Helper()
	labels := getNode(t, node).Labels
	maps.DeleteFunc(labels, func(key, _ string) bool { return !strings.HasPrefix(key, "nvidia.com/") })
	return labels
}

func wantHandedBack(t *testing.T, node string, labels map[string]string) {
	t.Helper()
	if diff := cmp.Diff(labels, nvidiaLabels(t, node)); diff != "" {
		t.Errorf("the labels of %s have changed:\n%s", node, diff)
	}
	if got := getNode(t, node); got.Annotations[v1alpha1.AnnotationHandover] != "" || len(got.Spec.Taints) > 0 {
		t.Errorf("%s still has %v and %v", node, got.Annotations, got.Spec.Taints)
	}
}

// operandsOn returns the UIDs of NVIDIA's pods that have not ended, by app.
func operandsOn(t *testing.T, node string) map[string]string {
	t.Helper()
	var pods corev1.PodList
	must(t, cluster.List(t.Context(), &pods, client.InNamespace(nvidiaNamespace), client.MatchingFields{"spec.nodeName": node}))
	found := map[string]string{}
	for _, pod := range pods.Items {
		if pod.Status.Phase != corev1.PodSucceeded && pod.Status.Phase != corev1.PodFailed {
			found[pod.Labels["app"]] = string(pod.UID)
		}
	}
	return found
}

func wantRestartsWithItsGPU(t *testing.T, pod *corev1.Pod) {
	t.Helper()
	own := onlyGPU(t, pod)
	if refusal := restartContainer(t, pod); refusal != "" || onlyGPU(t, pod) != own {
		t.Errorf("pod %s did not get %s again: %s", pod.Name, own, refusal)
	}
}

// allocatedIDs returns the device IDs that the kubelet has on record for some pods.
func allocatedIDs(t *testing.T, pods ...*corev1.Pod) (ids []string) {
	t.Helper()
	type entry struct {
		PodUID    string
		DeviceIDs map[string][]string
	}
	checkpoint := onNode(t, pods[0].Spec.NodeName, "cat /var/lib/kubelet/device-plugins/kubelet_internal_checkpoint")
	for _, one := range decode[struct {
		Data struct{ PodDeviceEntries []entry }
	}](t, checkpoint).Data.PodDeviceEntries {
		if slices.ContainsFunc(pods, func(pod *corev1.Pod) bool { return string(pod.UID) == one.PodUID }) {
			ids = append(ids, slices.Concat(slices.Collect(maps.Values(one.DeviceIDs))...)...)
		}
	}
	slices.Sort(ids)
	return ids
}

// wantEachDeviceOnce checks that two pods have the node's two devices between them, under the IDs that NVIDIA's plugin gives.
func wantEachDeviceOnce(t *testing.T, first, second *corev1.Pod) {
	t.Helper()
	gpus := hardware(t, first.Spec.NodeName).GPUs
	want := []string{gpus[0].UUID + "::0", gpus[0].UUID + "::1"}
	if first.Spec.NodeName == cdiNode {
		want = slices.Sorted(slices.Values([]string{gpus[0].UUID, gpus[1].UUID}))
	}
	if got := allocatedIDs(t, first, second); !slices.Equal(got, want) {
		t.Errorf("the pods have %v, want %v", got, want)
	}
	onlyGPU(t, second)
}

const twoSlices = "gpus: [{timeSlicing: {replicas: 2}}]"

// holdingJob runs a job beside a shell, so that the container can be restarted from within.
const holdingJob = "trap exit TERM; cuda-check --hold & wait $!"

func TestHandoverThereAndBackUnderRunningPods(t *testing.T) {
	labels := requireBeside(t)
	refused := move(t, 1, "takeover", "--all")
	if got := refused.Nodes; got[0].Result != "NotStarted" || got[1].Result != "Refused" || !strings.Contains(got[1].Objections[0].Message, "time slices") {
		t.Fatalf("with no policy for the time slices: %+v", got)
	}
	wantHandedBack(t, cdiNode, labels[cdiNode])
	setPolicy(t, envvarNode, twoSlices)

	for node := range gfdLabels {
		t.Run(node, func(t *testing.T) {
			t.Parallel()
			theirs := start(t, workload(node, "cuda", 1, holdingJob))
			operands, runtime := operandsOn(t, node), runtimeState(t, node)

			// A run that is cut short leaves the node on its way.
			wantText(t, try(t, "", "gpuwright", "takeover", node, "--timeout", "1ms").stdout, "Unfinished", "gpuwright handback "+node)
			if got := move(t, 0, "takeover", node).Nodes[0]; got.Stage != "TakenOver" || got.Result != "Done" {
				t.Fatalf("%+v", got)
			}
			wantUndisturbed(t, theirs)
			delete(operands, "nvidia-device-plugin-daemonset")
			delete(operands, "nvidia-dcgm-exporter")
			if diff := cmp.Diff(operands, operandsOn(t, node)); diff != "" {
				t.Errorf("NVIDIA's other pods have changed:\n%s", diff)
			}
			if gpuNode := getGPUNode(t, node); (gpuNode.Status.Driver.Source == v1alpha1.DriverFromNVIDIA) != (node == cdiNode) || gpuNode.Status.ManagedDriver != nil {
				t.Errorf("the driver is %+v and %+v", gpuNode.Status.Driver, gpuNode.Status.ManagedDriver)
			}
			// Node Feature Discovery removes the labels of a GPU Feature Discovery that has stopped.
			run(t, "kubectl", "label", "node", node, "nvidia.com/gpu.product-")
			awaitLabels(t, node, map[string]string{"gpu.product": labels[node]["nvidia.com/gpu.product"], "gpu.family": "turing"})
			ours := start(t, workload(node, "cuda", 1, holdingJob))
			wantEachDeviceOnce(t, theirs, ours)
			wantRestartsWithItsGPU(t, theirs)
			remove(t, theirs)

			if got := move(t, 0, "handback", node).Nodes[0]; got.Stage != "WithNVIDIA" || got.Result != "Done" {
				t.Fatalf("%+v", got)
			}
			wantUndisturbed(t, ours)
			wantHandedBack(t, node, labels[node])
			// The end of our agent would take their plugin's registration with it, had ours still been open.
			restartAgent(t, node)
			wantEachDeviceOnce(t, ours, start(t, workload(node, "cuda", 1, idle)))
			wantRestartsWithItsGPU(t, ours)
			if runtimeState(t, node) != runtime {
				t.Error("the runtime was restarted or reconfigured")
			}
		})
	}
}

func TestHandoverRetiresTheToolkitAndTheDriver(t *testing.T) {
	labels := requireBeside(t)
	t.Run("driver", func(t *testing.T) {
		t.Parallel()
		theirs := start(t, workload(cdiNode, "cuda", 1, holdingJob))
		setPolicy(t, cdiNode, "maintenance: {maxUnavailable: 0}")
		wantText(t, move(t, 1, "takeover", "--retire", cdiNode, "--timeout", "1ms").Nodes[0].Driver, gpusim.DefaultDriverVersion)
		awaitCondition(t, cdiNode, v1alpha1.ConditionMaintenanceDue, v1alpha1.ReasonMaintenanceQueued, "switch from NVIDIA's", "paused")
		wantUndisturbed(t, theirs)

		setPolicy(t, cdiNode, "maintenance: {maxUnavailable: 1}")
		got := move(t, 0, "takeover", "--retire", cdiNode).Nodes[0]
		if gpuNode := getGPUNode(t, cdiNode); got.Stage != "Retired" || gpuNode.Status.Driver.Source != v1alpha1.DriverFromPod || len(operandsOn(t, cdiNode)) > 0 {
			t.Fatalf("%+v, with %+v and %v", got, gpuNode.Status.Driver, operandsOn(t, cdiNode))
		}
		awaitGone(t, theirs)
		ours := start(t, workload(cdiNode, "cuda", 1, holdingJob))
		onlyGPU(t, ours)

		move(t, 0, "handback", cdiNode)
		awaitGone(t, ours)
		wantHandedBack(t, cdiNode, labels[cdiNode])
		awaitDriverPods(t, cdiNode, 0)
		onlyGPU(t, start(t, workload(cdiNode, "cuda", 1, idle)))
	})
	t.Run("toolkit", func(t *testing.T) {
		t.Parallel()
		setPolicy(t, envvarNode, twoSlices)
		withVariable := func() *corev1.Pod {
			pod := workload(envvarNode, "latest", 0, idle)
			pod.Spec.Containers[0].Env = []corev1.EnvVar{{Name: visibleDevices, Value: "all"}}
			return pod
		}
		byVariable, byClass := withVariable(), workload(envvarNode, "latest", 0, idle)
		byClass.Spec.RuntimeClassName = new("nvidia")
		create(t, byClass)
		theirs := start(t, workload(envvarNode, "cuda", 1, idle))
		gpu := onlyGPU(t, start(t, byVariable))
		move(t, 0, "takeover", envvarNode)
		ours := start(t, workload(envvarNode, "cuda", 1, idle))

		want := map[string]string{"default/" + byVariable.Name: "VisibleDevices", "default/" + byClass.Name: "RuntimeClass", "default/" + theirs.Name: "Allocation"}
		plan, needs := move(t, 1, "takeover", "--retire", "--dry-run", envvarNode).Nodes[0], map[string]string{}
		for _, dependent := range plan.Dependents {
			needs[dependent.Pod] += dependent.Need
		}
		if diff := cmp.Diff(want, needs); diff != "" || len(plan.Evicts) != 2 {
			t.Errorf("%+v:\n%s", plan, diff)
		}
		wantText(t, plan.Unseen, "from their image", "is the default")
		wantText(t, try(t, "", "gpuwright", "takeover", "--retire", envvarNode).stdout, byVariable.Name, "Refused without --force")

		move(t, 0, "takeover", "--retire", "--force", envvarNode)
		awaitGone(t, theirs)
		awaitGone(t, ours)
		onNode(t, envvarNode, "! grep nvidia /etc/containerd/config.toml")
		next := start(t, workload(envvarNode, "cuda", 1, holdingJob))
		if onlyGPU(t, next) != gpu {
			t.Error("a new pod has not the node's GPU")
		}
		// The warning was true.
		wantNoGPU(t, start(t, withVariable()))
		awaitCondition(t, envvarNode, v1alpha1.ConditionRuntimeClassBroken, v1alpha1.ReasonRuntimeClassHandlerMissing)

		// Our own handler can take the toolkit's place.
		withdraw := apply(t, policyYAML("handler", "{nodeSelector: {matchLabels: {kubernetes.io/hostname: envvar}}, runtime: {handler: nvidia, handlerNamespaces: [default]}}"))
		awaitApplied(t, envvarNode)
		successor := unrequested(envvarNode)
		onlyGPU(t, start(t, successor))
		wantText(t, move(t, 1, "handback", envvarNode).Nodes[0].Objections[0].Message, "runtime.handler")
		remove(t, successor)
		withdraw()
		awaitUndone(t, envvarNode)

		move(t, 0, "handback", envvarNode)
		wantHandedBack(t, envvarNode, labels[envvarNode])
		wantUndisturbed(t, next)
	})
}

func TestHandoverLetsNVIDIAReplaceItsDriverAndGivesAnExcludedNodeBack(t *testing.T) {
	labels := requireBeside(t)
	move(t, 0, "takeover", cdiNode)
	awaitHandles(t, cdiNode, slices.Repeat([]int{1}, len(hardware(t, cdiNode).GPUs))...)

	// These are the operator's steps.
	const state = "nvidia.com/gpu-driver-upgrade-state"
	run(t, "kubectl", "label", "node", cdiNode, state+"=pod-restart-required")
	awaitHandles(t, cdiNode, make([]int, len(hardware(t, cdiNode).GPUs))...)
	wantText(t, move(t, 1, "takeover", "--retire", "--force", cdiNode).Nodes[0].Objections[0].Message, "is at work")
	run(t, "kubectl", "delete", "pod", "-A", "-l", "app=nvidia-driver-daemonset", "--field-selector", "spec.nodeName="+cdiNode)
	run(t, "kubectl", "label", "node", cdiNode, state+"-")
	awaitDriver(t, cdiNode, gpusim.DefaultDriverVersion, v1alpha1.DriverFromNVIDIA)
	job := start(t, workload(cdiNode, "cuda", 1, idle))
	onlyGPU(t, job)
	remove(t, job)

	run(t, "gpuwright", "install", "--wait=false", "--set", `agent.nodeSelector.kubernetes\.io/hostname=`+envvarNode)
	eventually(t, func() error {
		if diff := cmp.Diff(labels[cdiNode], nvidiaLabels(t, cdiNode)); diff != "" {
			return fmt.Errorf("the labels differ:\n%s", diff)
		}
		return nil
	})
	run(t, "gpuwright", "install", "--reset-values", "--registry", registry)
}

func TestHandoverOutlastsARebootAndIsUndoneByAnUninstall(t *testing.T) {
	labels := requireBeside(t)
	setPolicy(t, envvarNode, twoSlices)
	move(t, 0, "takeover", "--all")
	// The agent is up before NVIDIA's driver, and must not load its own.
	run(t, "lab", "reboot", cdiNode, "--hard")
	if gpuNode, _ := awaitGPUNode(t, cdiNode, v1alpha1.ReasonGPUsReady, "2/2"); gpuNode.Status.Driver.Source != v1alpha1.DriverFromNVIDIA {
		t.Errorf("after a reboot the driver is %+v", gpuNode.Status.Driver)
	}
	awaitOnNode(t, cdiNode, "test -e /run/nvidia/validations/toolkit-ready") // the toolkit restarts the runtime in each boot
	onlyGPU(t, start(t, workload(cdiNode, "cuda", 1, idle)))

	wantText(t, run(t, "gpuwright", "uninstall", "--force"), "on cdi, envvar: the labels that keep NVIDIA's operator off")
	for node := range gfdLabels {
		wantHandedBack(t, node, labels[node])
		// The Node's count may still be gpuwright's.
		awaitListed(t, node, "nvidia-gpu.sock")
		onlyGPU(t, start(t, workload(node, "cuda", 1, idle)))
	}
}
