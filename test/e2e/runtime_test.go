//go:build e2e

package e2e

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
)

// listRuntimeFiles sums what any distribution's runtime is configured by, and lists what a change puts on a host.
const listRuntimeFiles = `find /etc/containerd /etc/acme /etc/k0s /etc/cri /etc/crio /etc/docker /var/lib/rancher/*/agent/etc /var/snap/*/current/args/ -type f 2>/dev/null | sort | xargs -r sha256sum; ` +
	`find /etc/systemd/system /etc/tmpfiles.d /var/lib/gpuwright-runtime -name '*gpuwright*' 2>/dev/null || true`

func awaitRuntime(t *testing.T, node, what string, holds func(*v1alpha1.GPUNode) bool) (gpuNode *v1alpha1.GPUNode) {
	t.Helper()
	eventually(t, func() error {
		if gpuNode = getGPUNode(t, node); gpuNode.Status.Agent == nil || gpuNode.Status.Agent.ObservedGeneration != gpuNode.Generation || !holds(gpuNode) {
			return fmt.Errorf("the runtime of %s is not %s: %+v, %+v", node, what, gpuNode.Status.RuntimeSettings, gpuNode.Status.RuntimeChange)
		}
		return nil
	})
	return gpuNode
}

func atRest(gpuNode *v1alpha1.GPUNode) bool {
	return gpuNode.Spec.Maintenance == nil && (gpuNode.Status.RuntimeChange == nil || gpuNode.Status.RuntimeChange.In(v1alpha1.MaintenanceDone))
}

// awaitApplied waits until a node has what a policy asks of its runtime, and is in service.
func awaitApplied(t *testing.T, node string) *v1alpha1.GPUNode {
	t.Helper()
	awaitRuntime(t, node, "as asked", func(gpuNode *v1alpha1.GPUNode) bool {
		return gpuNode.Status.RuntimeSettings != nil && gpuNode.Status.RuntimeSettings.Applied && atRest(gpuNode)
	})
	gpuNode, _ := awaitGPUNode(t, node, v1alpha1.ReasonGPUsReady, "1/1")
	return gpuNode
}

func awaitUndone(t *testing.T, node string) {
	t.Helper()
	awaitRuntime(t, node, "left alone", func(gpuNode *v1alpha1.GPUNode) bool {
		return gpuNode.Status.RuntimeSettings == nil && atRest(gpuNode)
	})
	awaitGPUNode(t, node, v1alpha1.ReasonGPUsReady, "1/1")
}

// unrequested asks for no GPU, and has NVIDIA_VISIBLE_DEVICES=all from its image. k3s has shipped the class.
func unrequested(node string) *corev1.Pod {
	pod := workload(node, "cuda", 0, idle)
	pod.Spec.RuntimeClassName = new("nvidia")
	return pod
}

func wantNoGPU(t *testing.T, pod *corev1.Pod) {
	t.Helper()
	if got := in(t, pod, "ls /dev"); strings.Contains(got, "nvidia") {
		t.Errorf("pod %s has %s", pod.Name, got)
	}
}

func TestDistroRuntimeIsChangedByEachOwnWayAndChangedBack(t *testing.T) {
	// On containerd 1 an import replaces a whole table, and CDI is off.
	addNode(t, "k3s17:distro=k3s,containerd=1.7,gpus=1xT4")
	addNode(t, "talos17:distro=talos,containerd=1.7,gpus=1xT4")
	requireInstalled(t)
	edited := map[string]string{
		"kubeadm": "/etc/containerd/", "kind": "/etc/containerd/", "charmed": "/etc/containerd/config.toml", "custom": ".toml",
		"k3s": ".tmpl", "k3s17": ".tmpl", "rke2": ".tmpl", "microk8s": "containerd-template.toml",
		"k0s": "/etc/k0s/containerd.d/", "canonical": "/etc/containerd/conf.d/",
	}
	leftAlone := map[string][]string{
		"okd":     {"RuntimeChangeByHand", "kind: MachineConfig", "[crio.runtime.runtimes.nvidia]"},
		"gke":     {"RuntimeChangeByHand", "GKE owns", "BinaryName"},
		"talos17": {"RuntimeChangeByHand", "talosctl", "enable_cdi = true"},
		"talos":   {"RuntimeChangeRefused", "handler from NVIDIA"},
		"docker":  {"RuntimeChangeRefused"},
	}
	nodes := slices.Concat(slices.Collect(maps.Keys(edited)), slices.Collect(maps.Keys(leftAlone)))
	var before, jobs sync.Map
	wantFilesAsBefore := func(t *testing.T, node string) {
		want, _ := before.Load(node)
		if diff := cmp.Diff(want, onNode(t, node, listRuntimeFiles)); diff != "" {
			t.Errorf("(-before +after):\n%s", diff)
		}
	}
	for node := range edited {
		jobs.Store(node, create(t, workload(node, "latest", 1, idle)))
	}
	onEach(t, "before", nodes, func(t *testing.T, node string) {
		before.Store(node, onNode(t, node, listRuntimeFiles))
		if job, has := jobs.Load(node); has {
			pod := job.(*corev1.Pod)
			awaitPod(t, pod, "running", func() bool { return pod.Status.Phase == corev1.PodRunning })
		}
	})

	// In this order, talos17 is never asked for a handler.
	revoke := apply(t, policyYAML("cdi", "{priority: 1, nodeSelector: {matchLabels: {kubernetes.io/hostname: talos17}}, runtime: {enableCDI: true}}")+"\n---\n"+
		policyYAML("all", "{maintenance: {maxUnavailable: 10}, runtime: {enableCDI: true, handler: nvidia, handlerNamespaces: [default]}}"))
	onEach(t, "changed", nodes, func(t *testing.T, node string) {
		if words, left := leftAlone[node]; left {
			gpuNode := awaitRuntime(t, node, "left alone", func(gpuNode *v1alpha1.GPUNode) bool {
				return gpuNode.Status.RuntimeSettings != nil && gpuNode.Status.RuntimeSettings.Problem != nil
			})
			wantText(t, fmt.Sprint(*gpuNode.Status.RuntimeSettings.Problem, gpuNode.Status.RuntimeSettings.Diff), words...)
			awaitGPUNode(t, node, v1alpha1.ReasonGPUsReady, "1/1")
			return
		}
		gpuNode := awaitApplied(t, node)
		if wantText(t, fmt.Sprint(gpuNode.Status.HostChanges), edited[node]); gpuNode.Status.Injection.Method != v1alpha1.InjectionCDI {
			t.Errorf("injection is %+v", gpuNode.Status.Injection)
		}
		// First, as k3s and RKE2 restart the kubelet too, and until it runs a pod it has not told of the job.
		seen := onlyGPU(t, start(t, unrequested(node)))
		job, _ := jobs.Load(node)
		wantStillRunning(t, job.(*corev1.Pod))
		if own := onlyGPU(t, job.(*corev1.Pod)); own != seen {
			t.Errorf("the handler gave %s, and the node has %s", seen, own)
		}
		remove(t, job.(*corev1.Pod))
	})
	wantText(t, try(t, "", "gpuwright", "status").stdout, "kind: MachineConfig", "talosctl")

	onEach(t, "rebooted", slices.Collect(maps.Keys(edited)), func(t *testing.T, node string) {
		files := onNode(t, node, listRuntimeFiles)
		run(t, "lab", "reboot", node)
		awaitGPUNode(t, node, v1alpha1.ReasonGPUsReady, "1/1")
		awaitApplied(t, node)
		pod := unrequested(node)
		pod.Spec.Containers[0].Resources = workload(node, "cuda", 1, idle).Spec.Containers[0].Resources
		onlyGPU(t, start(t, pod))
		if diff := cmp.Diff(files, onNode(t, node, listRuntimeFiles)); diff != "" {
			t.Errorf("the reboot changed:\n%s", diff)
		}
	})

	applyPolicy(t, "quick", "{maintenance: {maxUnavailable: 10}}")
	revoke()
	onEach(t, "undone", nodes, func(t *testing.T, node string) {
		awaitUndone(t, node)
		if _, changed := edited[node]; changed {
			run(t, "lab", "reboot", node) // which removes the link that the handler's containers needed
			awaitGPUNode(t, node, v1alpha1.ReasonGPUsReady, "1/1")
		}
		wantFilesAsBefore(t, node)
	})
}

func TestDistroRuntimeHandlerServesOnlyItsNamespacesUntilTheUninstall(t *testing.T) {
	const node = "kubeadm"
	requireInstalled(t)
	pid, files := runtimePID(t, node), onNode(t, node, listRuntimeFiles)
	policyFor(t, node, "runtime: {enableCDI: true}")
	if awaitApplied(t, node); runtimePID(t, node) != pid {
		t.Error("a runtime that had CDI was restarted")
	}

	const handler = "runtime: {handler: nvidia, handlerIsDefault: true, handlerNamespaces: [%s]}"
	policyFor(t, node, fmt.Sprintf(handler, "monitoring"))
	awaitRuntime(t, node, "asked for a handler", func(gpuNode *v1alpha1.GPUNode) bool { return gpuNode.Spec.Runtime.Handler != "" })
	awaitApplied(t, node)
	wantNoGPU(t, start(t, workload(node, "cuda", 0, idle)))

	pid = runtimePID(t, node)
	policyFor(t, node, fmt.Sprintf(handler, "default"))
	awaitRuntime(t, node, "open to the namespace", func(gpuNode *v1alpha1.GPUNode) bool {
		return slices.Contains(gpuNode.Spec.Runtime.HandlerNamespaces, "default")
	})
	served := start(t, workload(node, "cuda", 0, idle))
	onlyGPU(t, served)
	wantNoGPU(t, start(t, workload(node, "latest", 0, idle)))
	if runtimePID(t, node) != pid {
		t.Error("a change of namespaces restarted the runtime")
	}
	mistaken := workload(node, "cuda", 0, idle)
	mistaken.Spec.Containers[0].Env = []corev1.EnvVar{{Name: "NVIDIA_VISIBLE_DEVICES", Value: "7"}}
	awaitPod(t, create(t, mistaken), "refused", func() bool { return strings.Contains(fmt.Sprint(&mistaken.Status), "no GPU in service here") })

	run(t, "gpuwright", "uninstall")
	wantStillRunning(t, served)
	onlyGPU(t, served)
	remove(t, served)
	wantNoGPU(t, start(t, workload(node, "cuda", 0, idle)))
	run(t, "lab", "reboot", node)
	if diff := cmp.Diff(files, onNode(t, node, listRuntimeFiles)); diff != "" {
		t.Errorf("(-before +after):\n%s", diff)
	}
}

func TestDistroRuntimeEditsOutlastTheAdminsOwn(t *testing.T) {
	const node, file = "edited", "/etc/containerd/config.toml"
	requireInstalled(t)
	addNode(t, node+":containerd=1.7,gpus=1xT4")
	onNode(t, node, "chown :1000 "+file+"; cp -p "+file+" /root/original")
	// Plain mounts are what a handler could add to a second time.
	revoke := apply(t, policyYAML(node, "{nodeSelector: {matchLabels: {kubernetes.io/hostname: edited}}, host: {injection: Mounts}, "+
		"runtime: {enableCDI: true, handler: nvidia, handlerNamespaces: ['*']}}"))
	awaitGPUNode(t, node, v1alpha1.ReasonGPUsReady, "1/1")
	awaitApplied(t, node)
	job := workload(node, "cuda", 1, idle)
	job.Spec.RuntimeClassName, job.Spec.Containers[0].Env = new("nvidia"), []corev1.EnvVar{{Name: "NVIDIA_VISIBLE_DEVICES", Value: "all"}}
	onlyGPU(t, start(t, job))
	pid := pidOf(t, node, "containerd")

	onNode(t, node, "echo oops >> "+file)
	restartAgent(t, node)
	awaitRuntime(t, node, "reported", func(gpuNode *v1alpha1.GPUNode) bool {
		return gpuNode.Status.RuntimeSettings != nil && strings.Contains(fmt.Sprint(gpuNode.Status.RuntimeSettings.Problem), "is not valid TOML")
	})
	onNode(t, node, "sed -i 's/^oops/# a note/' "+file+"; echo '# a note' >> /root/original")
	restartAgent(t, node)
	awaitApplied(t, node)
	if wantStillRunning(t, job); pidOf(t, node, "containerd") != pid {
		t.Error("the runtime was restarted")
	}

	revoke()
	awaitUndone(t, node)
	onNode(t, node, "cmp /root/original "+file+"; test $(stat -c %g "+file+") = 1000")
}
