package node

import (
	"cmp"
	"strings"

	"github.com/gpuwright/gpuwright/lab/gpusim"
	"github.com/gpuwright/gpuwright/lab/internal/spec"
	"github.com/gpuwright/gpuwright/lab/internal/standin"
)

// The layers of rootfs that distributions share.
const (
	// stockContainerd is containerd.service with /etc/containerd/config.toml.
	stockContainerd = "stock-containerd"
	// stockKubelet is kubelet.service as kubeadm sets it up.
	stockKubelet = "stock-kubelet"
)

const (
	k3sDir  = "/var/lib/rancher/k3s"
	rke2Dir = "/var/lib/rancher/rke2"

	// A snap's directories are named after its revision, as are those in rootfs.
	microk8sSnap   = "/snap/microk8s/8612"
	microk8sData   = "/var/snap/microk8s/8612"
	microk8sCommon = "/var/snap/microk8s/common"
)

var layouts = map[spec.Distro]layout{
	spec.Kubeadm: {layers: []string{stockContainerd, stockKubelet}},
	spec.K3s: {
		Socket:     "/run/k3s/containerd/containerd.sock",
		Kubeconfig: k3sDir + "/agent/kubelet.kubeconfig", ClusterCA: k3sDir + "/agent/client-ca.crt",
		StaticPods: k3sDir + "/agent/pod-manifests", RegistryHosts: k3sDir + "/agent/etc/containerd/certs.d",
		programs: map[string]string{
			"/usr/local/bin/k3s":                    standIn,
			k3sDir + "/data/current/bin/k3s-agent":  kubeletProgram,
			k3sDir + "/data/current/bin/containerd": containerdProgram,
		},
		dirs:          []string{"/etc/rancher/k3s"},
		versionSuffix: "+k3s1", providerID: "k3s://",
		labels:      map[string]string{"node.kubernetes.io/instance-type": "k3s"},
		annotations: map[string]string{"k3s.io/node-args": `["agent"]`, "k3s.io/node-env": "{}"},
		addon:       "runtime-classes",
	},
	spec.RKE2: {
		Socket:     "/run/k3s/containerd/containerd.sock",
		Kubeconfig: rke2Dir + "/agent/kubelet.kubeconfig", ClusterCA: rke2Dir + "/agent/client-ca.crt",
		StaticPods: rke2Dir + "/agent/pod-manifests", RegistryHosts: rke2Dir + "/agent/etc/containerd/certs.d",
		programs: map[string]string{
			"/usr/local/bin/rke2":       standIn,
			rke2Dir + "/bin/kubelet":    kubeletProgram,
			rke2Dir + "/bin/containerd": containerdProgram,
		},
		dirs:          []string{"/etc/rancher/rke2"},
		versionSuffix: "+rke2r1", providerID: "rke2://",
		labels:      map[string]string{"node.kubernetes.io/instance-type": "rke2"},
		annotations: map[string]string{"rke2.io/node-args": `["agent"]`, "rke2.io/node-env": "{}"},
		addon:       "runtime-classes",
	},
	spec.MicroK8s: {
		Socket: microk8sCommon + "/run/containerd.sock", KubeletRoot: microk8sCommon + "/var/lib/kubelet",
		Kubeconfig: microk8sData + "/credentials/kubelet.config", ClusterCA: microk8sData + "/certs/ca.crt",
		StaticPods: microk8sCommon + "/etc/kubernetes/manifests", RegistryHosts: microk8sData + "/args/certs.d",
		programs: map[string]string{
			microk8sSnap + "/kubelite":                 standIn,
			microk8sSnap + "/run-containerd-with-args": standIn,
			microk8sSnap + "/bin/containerd":           containerdProgram,
			standin.Dir + "/kubelite":                  kubeletProgram,
		},
		links: map[string]string{
			"/snap/microk8s/current": "8612", "/var/snap/microk8s/current": "8612",
			defaultKubeletRoot: microk8sCommon + "/var/lib/kubelet",
		},
	},
	spec.K0s: {
		Socket: "/run/k0s/containerd.sock", KubeletRoot: "/var/lib/k0s/kubelet",
		Kubeconfig: "/var/lib/k0s/kubelet.conf", ClusterCA: "/var/lib/k0s/pki/ca.crt",
		StaticPods: "/var/lib/k0s/pod-manifests", RegistryHosts: "/etc/k0s/certs.d",
		programs: map[string]string{
			"/usr/local/bin/k0s":          standIn,
			"/var/lib/k0s/bin/kubelet":    kubeletProgram,
			"/var/lib/k0s/bin/containerd": containerdProgram,
		},
		versionSuffix: "+k0s",
	},
	spec.Kind: {
		layers:    []string{stockContainerd, stockKubelet},
		container: "docker", providerID: "kind://docker/kind/",
		driver: gpusim.Layout{NoHelper: true}, eagerUVM: true,
	},
	spec.Charmed: {
		Socket:     "/var/run/containerd/containerd.sock",
		Kubeconfig: "/root/cdk/kubeconfig", ClusterCA: "/root/cdk/ca.crt",
		layers:   []string{stockContainerd},
		programs: map[string]string{"/snap/kubelet/3748/kubelet": kubeletProgram},
		links:    map[string]string{"/snap/kubelet/current": "3748"},
		dirs:     []string{"/var/lib/juju/agents/unit-kubernetes-worker-0", "/var/snap/kubelet/common"},
		labels:   map[string]string{"juju-application": "kubernetes-worker", "juju-charm": "kubernetes-worker"},
	},
	spec.Canonical: {
		RegistryHosts: "/etc/containerd/hosts.d",
		programs:      map[string]string{"/snap/k8s/4563/bin/kubelet": kubeletProgram, "/snap/k8s/4563/bin/containerd": containerdProgram},
		links:         map[string]string{"/snap/k8s/current": "4563"},
		dirs:          []string{"/etc/containerd/conf.d"},
		labels:        map[string]string{"k8sd.io/role": "worker"},
	},
	spec.Talos: {
		Kubeconfig: "/etc/kubernetes/kubeconfig-kubelet", RegistryHosts: "/etc/cri/conf.d/hosts", CDIDir: "/run/cdi",
		programs: map[string]string{"/usr/local/bin/kubelet": kubeletProgram, "/usr/local/sbin/ldconfig": ldconfigProgram},
		links:    map[string]string{"/usr/bin/ldconfig": "/usr/local/sbin/ldconfig", "/usr/local/lib64": "lib", shellDir + "/sh": "/usr/bin/dash"},
		absent:   []string{"/usr/bin/sh", "/usr/bin/bash", "/etc/ld.so.cache", modprobeProgram},
		mounts: []mountRule{
			{dir: "/etc/cni"}, {dir: "/etc/kubernetes"}, {dir: "/opt"}, {dir: "/usr/libexec/kubernetes"}, {dir: "/tmp", noexec: true},
			{dir: "/var", noexec: true}, {dir: "/var/lib/containerd"},
		},
		readOnlyRoot:  true,
		gpuLabels:     talosExtensions,
		driver:        gpusim.Layout{LibDir: "usr/local/lib", BinDir: "usr/local/bin", Uncached: true, NoHelper: true},
		nvidiaRuntime: "/usr/local/bin/nvidia-container-runtime", eagerUVM: true,
	},
	spec.OKD: {
		Socket: standin.CRIOSocket, Kubeconfig: "/var/lib/kubelet/kubeconfig", ClusterCA: "/etc/kubernetes/kubelet-ca.crt",
		RegistryHosts: standin.Dir + "/certs.d",
		programs:      map[string]string{"/usr/bin/crio": standIn, standin.Dir + "/crio-backend": containerdProgram},
		dirs:          []string{"/etc/machine-config-daemon", "/sysroot/ostree"},
		mounts:        []mountRule{{dir: "/etc"}, {dir: "/home"}, {dir: "/opt"}, {dir: "/root"}, {dir: "/usr/local"}},
		readOnlyRoot:  true,
		labels:        map[string]string{"node.openshift.io/os_id": "scos"},
		annotations: map[string]string{
			"machineconfiguration.openshift.io/currentConfig": "rendered-worker-0",
			"machineconfiguration.openshift.io/desiredConfig": "rendered-worker-0",
			"machineconfiguration.openshift.io/state":         "Done",
		},
		addon: "openshift",
	},
	spec.Docker: {
		Socket: standin.CRIDockerdSocket, RegistryHosts: standin.Dir + "/certs.d",
		layers: []string{stockContainerd, stockKubelet},
		programs: map[string]string{
			"/usr/bin/cri-dockerd": standIn, "/usr/bin/dockerd": containerdProgram, containerdProgram: containerdProgram,
		},
	},
	spec.GKE: {
		Kubeconfig: "/var/lib/kubelet/kubeconfig", ClusterCA: "/etc/srv/kubernetes/pki/ca-certificates.crt",
		RegistryHosts: "/etc/containerd/hosts.d",
		layers:        []string{stockContainerd},
		programs:      map[string]string{"/home/kubernetes/bin/kubelet": kubeletProgram},
		mounts: []mountRule{
			{dir: "/etc"}, {dir: "/home", noexec: true}, {dir: "/tmp", noexec: true}, {dir: "/var", noexec: true},
			{dir: "/home/kubernetes/bin"}, {dir: "/var/lib/containerd"}, {dir: defaultKubeletRoot},
		},
		readOnlyRoot:  true,
		versionSuffix: "-gke.1000", providerID: "gce://lab/us-central1-a/",
		labels: map[string]string{
			"cloud.google.com/gke-container-runtime": "containerd", "cloud.google.com/gke-nodepool": "default-pool",
			"cloud.google.com/gke-os-distribution": "cos",
		},
		gpuLabels: gkeAccelerator,
		driver: gpusim.Layout{
			LibDir: "home/kubernetes/bin/nvidia/lib64", BinDir: "home/kubernetes/bin/nvidia/bin", DataDir: "home/kubernetes/bin/nvidia", Uncached: true,
		},
		eagerUVM: true,
	},
	spec.Bottlerocket: {
		layers:       []string{stockContainerd, stockKubelet},
		links:        map[string]string{shellDir + "/sh": "/usr/bin/dash"},
		absent:       []string{"/usr/bin/sh", "/usr/bin/bash"},
		mounts:       []mountRule{{dir: "/etc", noexec: true}, {dir: "/opt"}, {dir: "/tmp", noexec: true}},
		readOnlyRoot: true, providerID: "aws:///us-west-2a/",
		driver:        gpusim.Layout{LibDir: "usr/lib/nvidia/tesla", BinDir: "usr/libexec/nvidia/tesla/bin", NoHelper: true},
		nvidiaRuntime: usualNVIDIARuntime, eagerUVM: true,
	},
	spec.Custom: {
		Socket: "/run/acme/engine/api.sock", KubeletRoot: "/var/acme/node", CDIDir: "/var/acme/devices.d",
		Kubeconfig: "/etc/acme/credentials", ClusterCA: "/etc/acme/ca.crt", StaticPods: "/etc/acme/pods", RegistryHosts: "/etc/acme/registries",
		layers: []string{stockContainerd},
		programs: map[string]string{
			"/opt/acme/bin/acme-node": kubeletProgram, "/opt/acme/bin/acme-engine": containerdProgram, containerdProgram: containerdProgram,
		},
		driver: gpusim.Layout{LibDir: "opt/acme/gpu/lib", BinDir: "opt/acme/gpu/bin", DataDir: "opt/acme/gpu/share"},
	},
}

func talosExtensions(n spec.Node) map[string]string {
	if n.Driver != spec.DriverHost {
		return nil
	}
	return map[string]string{
		"extensions.talos.dev/nvidia-container-toolkit-lts":       gpusim.DefaultDriverVersion + "-v1.18.1",
		"extensions.talos.dev/nvidia-open-gpu-kernel-modules-lts": gpusim.DefaultDriverVersion + "-v1.14.0",
	}
}

func gkeAccelerator(n spec.Node) map[string]string {
	if len(n.GPUs) == 0 {
		return nil
	}
	names := map[string]string{"K80": "nvidia-tesla-k80", "T4": "nvidia-tesla-t4", "A100": "nvidia-a100-80gb", "H100": "nvidia-h100-80gb"}
	labels := map[string]string{"cloud.google.com/gke-accelerator": cmp.Or(names[n.GPUs[0]], "nvidia-"+strings.ToLower(n.GPUs[0])), "cloud.google.com/gke-gpu": "true"}
	if !n.PlatformPlugin {
		labels["gke-no-default-nvidia-gpu-device-plugin"] = "true"
	}
	return labels
}
