//go:build e2e

package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
)

const (
	computeLibraries  = "libcuda.so libcuda.so.1 libnvidia-ml.so.1 libnvidia-ptxjitcompiler.so.1 libnvidia-nvvm.so.4 libnvidia-opencl.so.1"
	videoLibraries    = "libnvcuvid.so.1 libnvidia-encode.so.1 libnvidia-opticalflow.so libnvidia-opticalflow.so.1"
	graphicsLibraries = "libEGL_nvidia.so.0 libGLX_nvidia.so.0 libGLX_indirect.so.0 libnvoptix.so.1"
	graphicsFiles     = "/etc/vulkan/icd.d/nvidia_icd.json /usr/share/glvnd/egl_vendor.d/10_nvidia.json /etc/OpenCL/vendors/nvidia.icd /dev/dri/renderD*"
)

func TestEachPodReachesItsOwnGPUAndTheWholeDriver(t *testing.T) {
	requireInstalled(t)
	onEachRuntime(t, func(t *testing.T, node string) {
		gpuNode, _ := awaitGPUNode(t, node, v1alpha1.ReasonGPUsReady, "2/2")
		plain := runtimeNodes[node] == v1alpha1.InjectionMounts
		if injection := gpuNode.Status.Injection; injection.Method != runtimeNodes[node] || plain != (len(injection.Limitations) > 0) {
			t.Errorf("injection is %+v, want %s, with limitations only for plain mounts", injection, runtimeNodes[node])
		}

		var reached []string
		for _, layout := range []string{"latest", "rhel"} {
			pod := start(t, workload(node, layout, 1, idle))
			reached = append(reached, onlyGPU(t, pod))
			in(t, pod, strings.Join([]string{"cuda-check --load", computeLibraries, videoLibraries, graphicsLibraries}, " "))
			in(t, pod, "ls "+graphicsFiles)
			if plain {
				in(t, pod, `test -f "$TRITON_LIBCUDA_PATH/libcuda.so.1"`)
			} else {
				wantText(t, in(t, pod, "/sbin/ldconfig -p"), "libcuda.so.1")
			}
		}
		for _, gpu := range hardware(t, node).GPUs {
			if !slices.Contains(reached, gpu.UUID) {
				t.Errorf("two pods got %v between them, and not %s", reached, gpu.UUID)
			}
		}
	})
}

func TestOnlyAnAllocationGrantsAGPU(t *testing.T) {
	requireInstalled(t)
	onEachRuntime(t, func(t *testing.T, node string) {
		// This image sets NVIDIA_VISIBLE_DEVICES=all.
		without := start(t, asRoot(workload(node, "cuda", 0, idle)))
		if files := in(t, without, "find /dev /usr -name '*nvidia*' -o -name 'libcuda*'"); files != "" {
			t.Errorf("a pod with no request has:\n%s", files)
		}
		if got := openable(t, without); len(got) > 0 {
			t.Errorf("a pod with no request can open %v", got)
		}

		with := start(t, asRoot(workload(node, "cuda", 1, idle)))
		if own, got := onlyGPU(t, with), openable(t, with); !slices.Equal(got, []string{own}) {
			t.Errorf("a pod with %s can open %v", own, got)
		}
		if got := in(t, with, "echo $NVIDIA_VISIBLE_DEVICES"); got != "void" {
			t.Errorf("NVIDIA_VISIBLE_DEVICES is %q, which a default NVIDIA runtime would act on", got)
		}
	})
}

func TestAccessSurvivesDaemonReload(t *testing.T) {
	requireInstalled(t)
	onEachRuntime(t, func(t *testing.T, node string) {
		pod := start(t, asRoot(workload(node, "latest", 1, idle)))
		own := onlyGPU(t, pod)
		// The scope exists only under the systemd cgroup driver.
		_, id, _ := strings.Cut(pod.Status.ContainerStatuses[0].ContainerID, "://")
		onNode(t, node, "systemctl is-active cri-containerd-"+id+".scope; systemctl daemon-reload")

		if got := openable(t, pod); onlyGPU(t, pod) != own || !slices.Equal(got, []string{own}) {
			t.Errorf("after the reload the pod with %s can open %v", own, got)
		}
		for number := range strings.FieldsSeq(in(t, pod, `for node in /dev/nvidia*; do printf '%d:%d\n' $(stat -c '0x%t 0x%T' $node); done`)) {
			onNode(t, node, "test -c /dev/char/"+number)
		}
	})
}

func TestRequestsArePlacedByTopology(t *testing.T) {
	requireInstalled(t)
	// This machine's cards are bridged in pairs, with two pairs on each NUMA node.
	gpus := hardware(t, "big").GPUs
	place := func(count int64) (indices []int) {
		reached := reachable(t, start(t, workload("big", "latest", count, idle)))
		for _, gpu := range gpus {
			if slices.Contains(reached, gpu.UUID) {
				indices = append(indices, gpu.Index)
			}
		}
		if len(indices) != int(count) {
			t.Fatalf("a request for %d got GPUs %v", count, indices)
		}
		return indices
	}
	first, pair, second, four := place(1), place(2), place(1), place(4)
	if pair[0]/2 != pair[1]/2 {
		t.Errorf("a request for two got %v, which share no NVLink", pair)
	}
	if first[0]/2 != second[0]/2 {
		t.Errorf("two requests for one got %v and %v, splitting two pairs", first, second)
	}
	if gpus[four[0]].NUMANode != gpus[four[3]].NUMANode {
		t.Errorf("a request for four got %v, across NUMA nodes", four)
	}
	// The kubelet files each device under the NUMA node that we hinted.
	wantText(t, onNode(t, "big", "cat /var/lib/kubelet/device-plugins/kubelet_internal_checkpoint"), `"DeviceIDs":{"0":[`, `"DeviceIDs":{"1":[`)
}
