//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
)

var hostsNodes = []string{"--mutating-policies", "cdi:gpus=2xT4", "plain:containerd=1.7,gpus=2xT4", "old-crun:gpus=1xT4,oci-runtime=crun-1.21", "k3s:distro=k3s,gpus=1xT4"}

// hostLayouts rearrange the driver of a new node. Each comes with what a pod can then rely on.
var hostLayouts = map[string]struct{ script, inPod string }{
	// The places and the two steps of links are those of Debian 13's packages of 550.163.01.
	"debian": {script: `cd /` + triplet + `; mkdir -p nvidia/current /usr/lib/nvidia/current
		for name in libcuda libcudadebugger libnvcuvid libEGL_nvidia libGLX_nvidia libGLESv1_CM_nvidia libGLESv2_nvidia libnvoptix \
			libnvidia-ml libnvidia-cfg libnvidia-encode libnvidia-fbc libnvidia-allocator libnvidia-nvvm libnvidia-opencl libnvidia-opticalflow libnvidia-ptxjitcompiler; do
			mv $name.so* nvidia/current/
			soname=$(basename nvidia/current/$name.so.?)
			ln -s $PWD/nvidia/current/$soname /etc/alternatives/nvidia--$soname; ln -s /etc/alternatives/nvidia--$soname $soname
		done
		mv /usr/bin/nvidia-smi /usr/lib/nvidia/current/; ln -s /usr/lib/nvidia/current/nvidia-smi /etc/alternatives/nvidia--smi; ln -s /etc/alternatives/nvidia--smi /usr/bin/nvidia-smi`},
	// As NixOS: all under one prefix, and configuration files that name libraries by their paths there.
	"prefix": {script: `P=/opt/store/nvidia; mkdir -p $P/lib/x86_64 $P/bin $P/share $P/etc; cd /` + triplet + `
		mv libcuda* libnv* lib*_nvidia* /usr/share/nvidia/nvoptix.bin $P/lib/x86_64/; mv /usr/bin/nvidia-smi $P/bin/; mv /usr/share/vulkan /usr/share/glvnd $P/share/; mv /etc/OpenCL $P/etc/
		sed -i "s|libGLX_nvidia.so.0|$P/lib/x86_64/&|" $P/share/vulkan/icd.d/*; sed -i "s|^|$P/lib/x86_64/|" $P/etc/OpenCL/vendors/nvidia.icd
		sed -i "s|libGLX_nvidia.so.0|/nowhere/libother.so|" $P/share/vulkan/implicit_layer.d/*; echo $P/lib/x86_64 >/etc/ld.so.conf.d/gpu.conf`,
		inPod: `cuda-check --load $(cat /etc/OpenCL/vendors/nvidia.icd) $(grep -o '/opt[^"]*' /etc/vulkan/icd.d/nvidia_icd.json); test ! -e /etc/vulkan/implicit_layer.d/nvidia_layers.json
			test -s /usr/share/nvidia/nvoptix.bin`},
	// As openSUSE and Gentoo.
	"video-group": {script: "nvidia-modprobe -u -c0; chgrp video /dev/nvidia[0-9] /dev/nvidiactl; chmod 660 /dev/nvidia[0-9] /dev/nvidiactl /dev/nvidia-uvm"},
	"multilib":    {script: "mkdir -p /usr/lib32; cp /tmp/library32 /usr/lib32/libcuda.so.580.178.04", inPod: "test -s /usr/lib/i386-linux-gnu/libcuda.so.1"},
}

func TestHostsOfEachLayoutGiveAPodTheWholeDriver(t *testing.T) {
	requireInstalled(t)
	library32, err := exec.CommandContext(t.Context(), "sh", "-ec", defineLibrary+"library $0/libcuda.so.1 libcuda.so.1 -m32; cat $0/libcuda.so.1", t.TempDir()).Output()
	must(t, err)
	pushImage(t, "old-compat", imageLayouts["old-compat"])
	for name, layout := range hostLayouts {
		methods := map[string]string{name + "-cdi": "2", name + "-plain": "1.7"}
		onEach(t, name, []string{name + "-cdi", name + "-plain"}, func(t *testing.T, node string) {
			addNode(t, node+":gpus=1xT4,containerd="+methods[node])
			awaitGPUNode(t, node, v1alpha1.ReasonGPUsReady, "1/1")
			pipeToNode(t, node, string(library32), "cat >/tmp/library32; "+layout.script+"; ldconfig")
			startAgentAfresh(t, node)
			gpuNode, _ := awaitGPUNode(t, node, v1alpha1.ReasonGPUsReady, "1/1")
			injection := gpuNode.Status.Injection
			lacks := strings.Contains(fmt.Sprint(injection.Limitations), "Pods lack")
			if (injection.Method == v1alpha1.InjectionCDI) != strings.HasSuffix(node, "-cdi") || lacks != (name == "prefix") {
				t.Errorf("injection is %+v", injection)
			}
			for _, tag := range []string{"latest", "rhel", "old-compat"} {
				wantWholeDriver(t, node, tag, layout.inPod)
			}
		})
	}
}

func TestHostsWithALoaderOfTheirOwnGiveNVIDIASMIOrSayWhyNot(t *testing.T) {
	requireInstalled(t)
	for node, version := range map[string]string{"loader-cdi": "2", "loader-plain": "1.7"} {
		addNode(t, node+":gpus=1xT4,containerd="+version)
		onNode(t, node, "ln -s /lib64 /opt/s; sed -i 's|/lib64/ld-linux|/opt/s/ld-linux|' /usr/bin/nvidia-smi; nvidia-smi -L")
		awaitGPUNode(t, node, v1alpha1.ReasonGPUsReady, "1/1")
		startAgentAfresh(t, node)
	}
	wantWholeDriver(t, "loader-cdi", "latest", "")
	gpuNode, _ := awaitGPUNode(t, "loader-plain", v1alpha1.ReasonGPUsReady, "1/1")
	wantText(t, fmt.Sprint(gpuNode.Status.Injection.Limitations), "Pods lack nvidia-smi", "/opt/s/ld-linux")
}

func TestHostsWithEitherCrunStartAPodWithAReadOnlyRoot(t *testing.T) {
	requireInstalled(t)
	addNode(t, "new-crun:gpus=1xT4,oci-runtime=crun-1.27,cgroup-driver=cgroupfs")
	onEach(t, "crun", []string{"old-crun", "new-crun"}, func(t *testing.T, node string) {
		if gpuNode, _ := awaitGPUNode(t, node, v1alpha1.ReasonGPUsReady, "1/1"); gpuNode.Status.Injection.Method != v1alpha1.InjectionCDI {
			t.Errorf("injection is %+v", gpuNode.Status.Injection)
		}
		wantWholeDriver(t, node, "latest", "")
	})
}

func TestHostsWhoseRuntimeCannotStartAGPUContainerFallBackOrAreNotReady(t *testing.T) {
	requireInstalled(t)
	const node = "fussy"
	addNode(t, node+":gpus=1xT4")
	awaitGPUNode(t, node, v1alpha1.ReasonGPUsReady, "1/1")
	onNode(t, node, "cp /usr/sbin/runc /usr/sbin/runc.real")
	refuse := func(word string) {
		pipeToNode(t, node, fmt.Sprintf("#!/bin/sh\nfor argument; do\n[ \"$last\" = --bundle ] && grep -qs %s $argument/config.json && exit 1\nlast=$argument\ndone\nexec runc.real \"$@\"\n", word),
			"cat >/usr/sbin/runc.new; chmod +x /usr/sbin/runc.new; mv /usr/sbin/runc.new /usr/sbin/runc")
		startAgentAfresh(t, node)
	}

	refuse("gpuwright-hook")
	gpuNode, _ := awaitGPUNode(t, node, v1alpha1.ReasonGPUsReady, "1/1")
	wantText(t, fmt.Sprint(*gpuNode.Status.Injection), "Mounts", "a trial container failed with CDI")
	wantWholeDriver(t, node, "latest", "")

	refuse("libcuda")
	awaitGPUNode(t, node, v1alpha1.ReasonContainerCheckFailed, "0/1")
	awaitAllocatable(t, node, 0)

	onNode(t, node, "mv /usr/sbin/runc.real /usr/sbin/runc")
	awaitGPUNode(t, node, v1alpha1.ReasonGPUsReady, "1/1")
	wantWholeDriver(t, node, "latest", "")
}

// The pods have the GPU settings that charts and the guides of k3s and RKE2 give them.
func TestHostsOfK3sRunPodsThatNameItsRuntimeClass(t *testing.T) {
	requireInstalled(t)
	const node = "k3s"
	awaitGPUNode(t, node, v1alpha1.ReasonGPUsReady, "1/1")
	runtime := runtimePID(t, node)
	run(t, "kubectl", "wait", "runtimeclass/nvidia", `--for=jsonpath={.metadata.annotations.gpuwright\.io/bypassed}=true`, "--timeout", patience.String())

	pod := workload(node, "cuda", 1, idle)
	pod.Spec.RuntimeClassName = new("nvidia")
	pod.Spec.NodeSelector["feature.node.kubernetes.io/pci-10de.present"], pod.Spec.NodeSelector["nvidia.com/gpu.product"] = "true", "Tesla-T4"
	pod.Spec.Containers[0].Env = []corev1.EnvVar{
		{Name: "NVIDIA_VISIBLE_DEVICES", Value: "all"}, {Name: "NVIDIA_DRIVER_CAPABILITIES", Value: "all"}, {Name: "LD_LIBRARY_PATH", Value: "/usr/local/nvidia/lib64"},
	}
	eventually(t, func() error { // the API server has a cache of its own
		if tried := pod.DeepCopy(); cluster.Create(t.Context(), tried, client.DryRunAll) != nil || tried.Spec.RuntimeClassName != nil {
			return errors.New("a new pod keeps its class")
		}
		return nil
	})
	if onlyGPU(t, start(t, pod)); runtimePID(t, node) != runtime {
		t.Error("the runtime was restarted")
	}
	without := workload(node, "cuda", 0, idle)
	without.Spec.RuntimeClassName = new("nvidia")
	if must(t, cluster.Create(t.Context(), without, client.DryRunAll)); without.Spec.RuntimeClassName == nil {
		t.Error("a pod that counts on the handler for its GPU would run without one")
	}

	remove(t, pod)
	run(t, "gpuwright", "uninstall")
	if left := run(t, "kubectl", "get", "runtimeclasses,mutatingadmissionpolicies", "-o", "yaml"); strings.Contains(left, "gpuwright") {
		t.Errorf("an uninstall has left:\n%s", left)
	}
}

func TestHostsOfAPlatformWithItsOwnPluginAreLeftToIt(t *testing.T) {
	requireInstalled(t)
	const node = "gke"
	addNode(t, node+":distro=gke,platform-plugin=true,gpus=1xL4")
	// Google's plugin serves only once the driver is up, so its absence proves nothing.
	_, ready := awaitGPUNode(t, node, v1alpha1.ReasonRivalPlugin, "0/1")
	wantText(t, ready.Message, "The platform brings a device plugin")
	onNode(t, node, "test ! -e /var/lib/kubelet/device-plugins/gpuwright.sock")
}
