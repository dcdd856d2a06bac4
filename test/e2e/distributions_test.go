//go:build e2e

package e2e

import (
	"fmt"
	"maps"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sync/errgroup"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
)

// distro is what the agent has to find on one of the lab's distributions, whose node has the same name.
type distro struct {
	recognized, socket, kubeletRoot, driverDir string
	// runtime is the name of the process that must never be restarted.
	runtime string
}

const (
	usualSocket = "/run/containerd/containerd.sock"
	usualRoot   = "/var/lib/kubelet"
	usualDriver = "/usr/lib/x86_64-linux-gnu"
)

var distros = map[string]distro{
	"kubeadm":      {"kubeadm", usualSocket, usualRoot, usualDriver, "containerd"},
	"k3s":          {"k3s", "/run/k3s/containerd/containerd.sock", usualRoot, usualDriver, "containerd"},
	"rke2":         {"rke2", "/run/k3s/containerd/containerd.sock", usualRoot, usualDriver, "containerd"},
	"microk8s":     {"microk8s", "/var/snap/microk8s/common/run/containerd.sock", "/var/snap/microk8s/common/var/lib/kubelet", usualDriver, "containerd"},
	"k0s":          {"k0s", "/run/k0s/containerd.sock", "/var/lib/k0s/kubelet", usualDriver, "containerd"},
	"kind":         {"kind", usualSocket, usualRoot, usualDriver, "containerd"},
	"charmed":      {"charmed", usualSocket, usualRoot, usualDriver, "containerd"},
	"canonical":    {"canonical", usualSocket, usualRoot, usualDriver, "containerd"},
	"talos":        {"talos", usualSocket, usualRoot, "/usr/local/lib", "containerd"},
	"bottlerocket": {"bottlerocket", usualSocket, usualRoot, "/usr/lib/nvidia/tesla", "containerd"},
	"okd":          {"openshift", "/run/crio/crio.sock", usualRoot, "/usr/lib64", "crio"},
	"docker":       {"kubeadm", "/run/cri-dockerd.sock", usualRoot, usualDriver, "cri-dockerd dockerd"},
	"gke":          {"gke", usualSocket, usualRoot, "/home/kubernetes/bin/nvidia/lib64", "containerd"},
	"custom":       {"", "/run/acme/engine/api.sock", "/var/acme/node", "/opt/acme/gpu/lib", "acme-engine"},
}

func distroNodes() (nodes []string) {
	for _, name := range slices.Sorted(maps.Keys(distros)) {
		nodes = append(nodes, fmt.Sprintf("%s:distro=%[1]s,gpus=1xT4", name))
	}
	return nodes
}

// onEachDistro runs one step on every distribution, and returns when all have finished.
func onEachDistro(t *testing.T, step string, test func(t *testing.T, node string)) {
	t.Helper()
	onEach(t, step, slices.Collect(maps.Keys(distros)), test)
}

func onEach(t *testing.T, step string, nodes []string, test func(t *testing.T, node string)) {
	t.Helper()
	t.Run(step, func(t *testing.T) {
		var group errgroup.Group
		group.SetLimit(4 * runtime.NumCPU()) // with more, each node gets too little of a core to boot in time
		for _, node := range nodes {
			group.Go(func() error {
				t.Run(node, func(t *testing.T) { test(t, node) })
				return nil
			})
		}
		_ = group.Wait()
	})
}

// listHost lists every path on a node, and sums every configuration file. It leaves out only what running any pod changes.
const listHost = `find / -regextype posix-extended \( -regex '/(proc|sys|tmp|opt/lab|var/log|var/tmp|dev/(shm|pts|mqueue)|(var/lib|run)/(lab|cni|systemd))|/run/(log|netns|mount|xtables.lock)' ` +
	`-o -regex '.*/(io\.containerd\..*|runc|s|fifo|pods|device-plugins|pod-resources|[a-z_]*_manager_state|[a-z_]*_pods_state|image_manager|tmpmounts)' \) -prune -o -print | sort; ` +
	`find /etc /var/lib/rancher/*/agent/etc /var/snap/*/current/args/ /run/k0s/*.toml -type f 2>/dev/null | sort | xargs sha256sum`

// untouched is what an install and an uninstall must leave as it was.
type untouched struct {
	Files               []string
	Labels, Annotations map[string]string
}

func snapshot(t *testing.T, node string) untouched {
	t.Helper()
	object := getNode(t, node)
	return untouched{strings.Split(onNode(t, node, listHost), "\n"), object.Labels, object.Annotations}
}

func runtimePID(t *testing.T, node string) string {
	t.Helper()
	return pidOf(t, node, distros[node].runtime)
}

// pidOf takes the first process of each name: a child has its parent's name until it runs a program.
func pidOf(t *testing.T, node, names string) string {
	t.Helper()
	return onNode(t, node, "for name in "+names+"; do pidof $name | xargs -n1 | sort -n | grep -m1 .; done")
}

const (
	rke2Config   = "/var/lib/rancher/rke2/agent/etc/containerd/config.toml"
	rke2Template = `{{ template "base" . }}` + "\n# the admin's own\n" +
		`[plugins."io.containerd.internal.v1.opt".mirrors."registry.example.test"]` + "\n" + `  endpoint = ["https://mirror.example.test"]` + "\n"
)

func TestDistroInstallRebootAndUninstallLeaveNoTrace(t *testing.T) {
	requireAbsent(t)
	// RKE2 has a template of the admin's, and something else has labeled a node as EKS does.
	if got := try(t, rke2Template, "lab", "exec", "rke2", "--", "tee", rke2Config+".tmpl"); got.code != 0 {
		t.Fatal(got)
	}
	run(t, "lab", "reboot", "rke2")
	run(t, "kubectl", "label", "--overwrite", "node", "kubeadm", "nvidia.com/gpu.present=true", "nvidia.com/gpu.product=theirs")

	var before, pids sync.Map
	wantSameRuntime := func(t *testing.T, node string) {
		if pid, _ := pids.Load(node); pid != runtimePID(t, node) {
			t.Errorf("the runtime was restarted")
		}
	}
	onEachDistro(t, "before", func(t *testing.T, node string) {
		remove(t, start(t, workload(node, "latest", 0, idle)))
		before.Store(node, snapshot(t, node))
		pids.Store(node, runtimePID(t, node))
	})
	run(t, "gpuwright", "install", "--registry", registry)

	onEachDistro(t, "installed", func(t *testing.T, node string) {
		gpuNode, _ := awaitGPUNode(t, node, v1alpha1.ReasonGPUsReady, "1/1")
		want, status := distros[node], gpuNode.Status
		if len(status.Warnings) > 0 {
			t.Fatalf("the agent warns: %+v", status.Warnings)
		}
		got := distro{status.Platform.Distribution, strings.Replace(status.Runtime.Socket, "/var/run/", "/run/", 1), status.Kubelet.RootDir, status.Driver.LibraryDir, want.runtime}
		if got != want {
			t.Errorf("found %+v, want %+v", got, want)
		}
		method := status.Injection.Method
		if node == "docker" && method != v1alpha1.InjectionMounts || slices.Contains([]string{"okd", "custom", "talos"}, node) && method != v1alpha1.InjectionCDI {
			t.Errorf("injection is %+v", status.Injection)
		}
		pod := start(t, workload(node, "latest", 1, idle))
		onlyGPU(t, pod)
		in(t, pod, strings.Join([]string{"cuda-check --load", computeLibraries, videoLibraries, graphicsLibraries}, " "))
		wantSameRuntime(t, node)
	})
	onEachDistro(t, "rebooted", func(t *testing.T, node string) {
		run(t, "lab", "reboot", node)
		pids.Store(node, runtimePID(t, node))
		awaitGPUNode(t, node, v1alpha1.ReasonGPUsReady, "1/1")
		onlyGPU(t, start(t, workload(node, "latest", 1, idle)))
	})
	wantText(t, onNode(t, "rke2", "cat "+rke2Config), "mirror.example.test")

	run(t, "gpuwright", "uninstall")
	wantNothingLeft(t)
	onEachDistro(t, "uninstalled", func(t *testing.T, node string) {
		wantSameRuntime(t, node)
		want, _ := before.Load(node)
		if diff := cmp.Diff(want, snapshot(t, node)); diff != "" {
			t.Errorf("(-before +after):\n%s", diff)
		}
	})
	run(t, "kubectl", "get", "runtimeclass", "nvidia") // k3s's
}
