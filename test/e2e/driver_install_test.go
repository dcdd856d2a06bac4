//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
)

const (
	firstDriver = "580.178.04"
	nextDriver  = "595.91.07"
	driverCache = "/var/lib/gpuwright/drivers"
)

// fleet is the driver suite's GPU nodes, none of which has a driver of its own, and the image that each must get.
var fleet = map[string]string{"f1": "ubuntu22.04", "f2": "ubuntu22.04", "f3": "rocky9"}

// requireFleet is requireInstalled with the controller out of the way of the reboots.
func requireFleet(t testing.TB) {
	t.Helper()
	requireInstalled(t, "--set", `controller.nodeSelector.kubernetes\.io/hostname=cpu`)
}

// requireBuiltFleet also has each node's driver come from a pod that still runs, and not from the cache that a rollout leaves.
func requireBuiltFleet(t testing.TB) {
	t.Helper()
	requireFleet(t)
	for node := range fleet {
		if driver := getGPUNode(t, node).Status.Driver; driver.Version != firstDriver || driver.Source != v1alpha1.DriverFromPod {
			requireAbsent(t)
			requireFleet(t)
		}
	}
}

func getGPUNode(t testing.TB, name string) *v1alpha1.GPUNode {
	t.Helper()
	gpuNode := &v1alpha1.GPUNode{}
	must(t, cluster.Get(context.Background(), client.ObjectKey{Name: name}, gpuNode))
	return gpuNode
}

// awaitDriver waits until a node offers all its GPUs with this driver.
func awaitDriver(t testing.TB, node, version string, source v1alpha1.DriverSource) (gpuNode *v1alpha1.GPUNode) {
	t.Helper()
	count := len(hardware(t, node).GPUs)
	eventually(t, func() error {
		gpuNode, _ = awaitGPUNode(t, node, v1alpha1.ReasonGPUsReady, fmt.Sprintf("%d/%[1]d", count))
		if driver := gpuNode.Status.Driver; driver.Version != version || driver.Source != source {
			return fmt.Errorf("%s has %+v, want %s from %s", node, driver, version, source)
		}
		return nil
	})
	if loaded := hardware(t, node).DriverVersion; loaded != version {
		t.Fatalf("%s has %s loaded, and reports %s", node, loaded, version)
	}
	return gpuNode
}

// awaitCondition waits for a GPUNode's condition to have this reason and these words.
func awaitCondition(t testing.TB, node, conditionType string, reason v1alpha1.Reason, words ...string) {
	t.Helper()
	eventually(t, func() error {
		gpuNode := &v1alpha1.GPUNode{}
		if err := cluster.Get(context.Background(), client.ObjectKey{Name: node}, gpuNode); err != nil {
			return err
		}
		got := meta.FindStatusCondition(gpuNode.Status.Conditions, conditionType)
		if got == nil || got.Reason != string(reason) || slices.ContainsFunc(words, func(word string) bool { return !strings.Contains(got.Message, word) }) {
			return fmt.Errorf("%s has %+v, want %s with %q", node, got, reason, words)
		}
		return nil
	})
}

func awaitReason(t testing.TB, node string, reason v1alpha1.Reason, words ...string) {
	t.Helper()
	awaitCondition(t, node, v1alpha1.ConditionReady, reason, words...)
}

func awaitDriverPods(t testing.TB, node string, count int) (pods []corev1.Pod) {
	t.Helper()
	eventually(t, func() error {
		if pods = ownPods(t, v1alpha1.ComponentDriver, node); len(pods) != count {
			return fmt.Errorf("%s has %d driver pods, want %d", node, len(pods), count)
		}
		return nil
	})
	return pods
}

func wantImage(t *testing.T, node, image string) {
	t.Helper()
	if got := awaitDriverPods(t, node, 1)[0].Spec.Containers[0].Image; got != image {
		t.Errorf("%s runs %s, want %s", node, got, image)
	}
}

// policyFor gives one node a policy with these sections.
func policyFor(t *testing.T, node, sections string) {
	t.Helper()
	applyPolicy(t, node, "{nodeSelector: {matchLabels: {kubernetes.io/hostname: "+node+"}}, "+sections+"}")
}

// addHeldBack adds a node that installs no driver until the result is called.
func addHeldBack(t testing.TB, node, settings string) (release func()) {
	t.Helper()
	release = apply(t, policyYAML(node+"-held", "{priority: 9, nodeSelector: {matchLabels: {kubernetes.io/hostname: "+node+"}}, driver: {mode: Host}}"))
	addNode(t, node+":driver=none,"+settings)
	return release
}

func quirk(t testing.TB, node, version, quirk string) {
	t.Helper()
	run(t, "lab", "gpu", node, "quirk", version, quirk)
}

// busyJob has a CUDA context open, which keeps the modules from being unloaded.
func busyJob(t *testing.T, node string) *corev1.Pod {
	t.Helper()
	pod := start(t, workload(node, "latest", 1, job))
	eventually(t, func() error {
		if hardware(t, node).UVMUsers == 0 {
			return fmt.Errorf("the job on %s has no context yet", node)
		}
		return nil
	})
	return pod
}

func wantStillRunning(t *testing.T, pod *corev1.Pod) {
	t.Helper()
	var now corev1.Pod
	if must(t, cluster.Get(t.Context(), client.ObjectKeyFromObject(pod), &now)); now.UID != pod.UID || now.DeletionTimestamp != nil ||
		now.Status.ContainerStatuses[0].RestartCount != pod.Status.ContainerStatuses[0].RestartCount || now.Status.Phase != corev1.PodRunning {
		t.Errorf("pod %s was disturbed: %+v", pod.Name, now.Status)
	}
}

func TestDriverIsInstalledWithNoSettings(t *testing.T) {
	requireBuiltFleet(t)
	for node, system := range fleet {
		awaitDriver(t, node, firstDriver, v1alpha1.DriverFromPod)
		wantImage(t, node, "nvcr.io/nvidia/driver:"+firstDriver+"-"+system)
		onlyGPU(t, start(t, workload(node, "latest", 1, idle)))
		wantText(t, run(t, "kubectl", "get", "node", node, "-o", `jsonpath={.status.conditions[?(@.type=="gpuwright.io/GPUsReady")].status}`), "True")
	}
	if got := run(t, "kubectl", "get", "node", "cpu", "-o", "jsonpath={.status.conditions[*].type}"); strings.Contains(got, "gpuwright") {
		t.Errorf("the node without a GPU has the conditions %s", got)
	}
}

func TestDriverOutlastsAnUpgradeADrainAndANewNode(t *testing.T) {
	requireBuiltFleet(t)
	job, driverPod := busyJob(t, "f1"), &awaitDriverPods(t, "f1", 1)[0]
	loads := hardware(t, "f2").Loads
	before := getNode(t, "f2").Spec
	idlePod := &awaitDriverPods(t, "f2", 1)[0]

	// These values give both components new pods, and would give the driver one.
	run(t, "gpuwright", "install", "--set", "logLevel=debug", "--set", "imagePullSecrets[0].name=none")
	run(t, "kubectl", "drain", "f2", "--ignore-daemonsets")
	run(t, "kubectl", "uncordon", "f2")
	generation := getGPUNode(t, "f1").Generation
	addNode(t, "joins:driver=none,gpus=1xT4")
	awaitDriver(t, "joins", firstDriver, v1alpha1.DriverFromPod)
	wantImage(t, "joins", "nvcr.io/nvidia/driver:"+firstDriver+"-ubuntu24.04")

	for _, pod := range []*corev1.Pod{job, driverPod, idlePod} {
		wantStillRunning(t, pod)
	}
	awaitDriverPods(t, "f1", 1)
	if after := getNode(t, "f2").Spec; hardware(t, "f2").Loads != loads || getGPUNode(t, "f1").Generation != generation || after.Unschedulable || len(after.Taints) > len(before.Taints) {
		t.Errorf("f2 has loaded its driver again, f1's spec was written, or f2 is left with %+v", after)
	}
}

func TestDriverPodThatIsKilledUnderAJobComesBackWithoutAReload(t *testing.T) {
	requireBuiltFleet(t)
	policyFor(t, "f3", "driver: {cache: false}")
	eventually(t, func() error {
		if left := onNode(t, "f3", "ls "+driverCache); left != "" {
			return fmt.Errorf("the cache that is turned off holds %s", left)
		}
		return nil
	})
	job, loads := busyJob(t, "f3"), hardware(t, "f3").Loads
	killed := &awaitDriverPods(t, "f3", 1)[0]
	must(t, cluster.Delete(t.Context(), killed, client.GracePeriodSeconds(1)))
	eventually(t, func() error {
		if log := try(t, "", "lab", "exec", "f3", "--", "sh", "-c", "cat /run/gpuwright/driver/*/log").stdout; !strings.Contains(log, "userspace-only") {
			return fmt.Errorf("no second run has begun:\n%s", log)
		}
		return nil
	})
	awaitDriver(t, "f3", firstDriver, v1alpha1.DriverFromPod)
	if wantStillRunning(t, job); hardware(t, "f3").Loads != loads {
		t.Error("the modules were loaded again")
	}
	remove(t, job)
	onlyGPU(t, start(t, workload("f3", "latest", 1, idle)))
}

func TestDriverIsRemovedByAnUninstallUnlessItIsBusy(t *testing.T) {
	requireBuiltFleet(t)
	job := busyJob(t, "f1")
	got := try(t, "", "gpuwright", "uninstall", "--force")
	if wantText(t, got.stdout, "on f1: DaemonSet gpuwright-driver-", "driver is in use", "it holds a driver pod"); got.code != 1 {
		t.Errorf("want exit code 1 for what is left: %s", got)
	}
	wantStillRunning(t, job)
	onlyGPU(t, job)
	wantClean := func(node string) {
		t.Helper()
		left := onNode(t, node, "ls -d /var/lib/gpuwright /dev/nvidia* /run/nvidia/driver/usr 2>/dev/null || true; cat /sys/module/firmware_class/parameters/path")
		if loaded := hardware(t, node).DriverVersion; loaded != "" || left != "" {
			t.Errorf("%s still has driver %q and %s", node, loaded, left)
		}
	}
	wantClean("f2")
	wantClean("f3")

	// A new installation knows the driver for its own.
	requireFleet(t)
	awaitDriver(t, "f1", firstDriver, v1alpha1.DriverFromPod)
	wantStillRunning(t, job)
	remove(t, job)
	requireAbsent(t)
	wantClean("f1")
	if got := run(t, "kubectl", "get", "nodes", "-o", "jsonpath={.items[*].status.conditions[*].type}"); strings.Contains(got, "gpuwright") {
		t.Errorf("the Nodes still have the conditions %s", got)
	}
}
