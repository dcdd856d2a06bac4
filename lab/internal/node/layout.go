package node

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/gpuwright/gpuwright/lab/gpusim"
	"github.com/gpuwright/gpuwright/lab/internal/spec"
)

// The programs that a layout can move, by the path that the lab's parts give them.
const (
	kubeletProgram    = "/usr/bin/kubelet"
	containerdProgram = "/usr/bin/containerd"
	ldconfigProgram   = "/usr/sbin/ldconfig"
	// standIn is the lab's own program, which acts as the name that it is given; see package standin.
	standIn = "stand-in"
)

// layout is what a distribution's templates cannot say. Templates see the exported fields, which default to kubeadm's.
type layout struct {
	// Socket is the kubelet's runtime endpoint.
	Socket, KubeletRoot, Kubeconfig, ClusterCA, StaticPods, RegistryHosts string
	// CDIDir replaces containerd's directories of CDI specs.
	CDIDir string

	// layers are directories of rootfs that go between common and the distribution's own.
	layers []string
	// programs maps paths to the programs that are there. A program that is moved is gone from its old path.
	programs map[string]string
	links    map[string]string
	dirs     []string
	// absent are files of the base system that the node lacks.
	absent []string
	// mounts restrict parts of the root or exempt them again, outermost first.
	mounts       []mountRule
	readOnlyRoot bool
	// container is set for a node that admits to being one, on a host that owns the GPUs. It names the manager.
	container string

	versionSuffix string
	// providerID is followed by the node's name.
	providerID          string
	labels, annotations map[string]string
	// gpuLabels returns the labels that depend on the cards or the driver.
	gpuLabels func(spec.Node) map[string]string
	// addon names a file in package addons.
	addon string

	driver gpusim.Layout
	// nvidiaRuntime is where the distribution has NVIDIA's runtime whenever it has the driver.
	nvidiaRuntime string
	eagerUVM      bool
}

// mountRule makes a directory a writable mount of its own.
type mountRule struct {
	dir    string
	noexec bool
}

const (
	defaultKubeletRoot = "/var/lib/kubelet"
	usualNVIDIARuntime = "/usr/bin/nvidia-container-runtime"
	modprobeProgram    = "/usr/sbin/modprobe"
)

func (n Node) layout() layout {
	l := layouts[n.Spec.Distro]
	l.Socket = cmp.Or(l.Socket, "/run/containerd/containerd.sock")
	l.KubeletRoot = cmp.Or(l.KubeletRoot, defaultKubeletRoot)
	l.Kubeconfig = cmp.Or(l.Kubeconfig, "/etc/kubernetes/kubelet.conf")
	l.ClusterCA = cmp.Or(l.ClusterCA, "/etc/kubernetes/pki/ca.crt")
	l.StaticPods = cmp.Or(l.StaticPods, "/etc/kubernetes/manifests")
	l.RegistryHosts = cmp.Or(l.RegistryHosts, "/etc/containerd/certs.d")
	if l.driver.LibDir == "" && n.Spec.OS.UsesLib64() {
		l.driver.LibDir = "usr/lib64"
	}
	return l
}

// Annotations returns what the distribution adds to the Node once its kubelet has registered.
func (n Node) Annotations() map[string]string { return n.layout().annotations }

// Addon names what the distribution adds to the cluster, and is empty if that is nothing.
func (n Node) Addon() string { return n.layout().addon }

// nvidiaRuntime returns the path of NVIDIA's runtime, which is empty on a node without it.
func (n Node) nvidiaRuntime() string {
	switch shipped := n.layout().nvidiaRuntime; {
	case n.Spec.DefaultRuntime == spec.RuntimeNVIDIA:
		return cmp.Or(shipped, usualNVIDIARuntime)
	case n.Spec.Driver == spec.DriverHost:
		return shipped
	default:
		return ""
	}
}

// kubeletFlags are those that identify the node. Where the configuration and the endpoint go is up to the templates.
func (n Node) kubeletFlags() []string {
	l := n.layout()
	flags := []string{"--kubeconfig=" + l.Kubeconfig, "--node-ip=" + n.Slot.IP().String()}
	if l.KubeletRoot != defaultKubeletRoot {
		flags = append(flags, "--root-dir="+l.KubeletRoot, "--cert-dir="+l.KubeletRoot+"/pki")
	}
	if l.versionSuffix != "" {
		flags = append(flags, "--version=v"+n.Kubernetes.String()+l.versionSuffix)
	}
	if l.providerID != "" {
		flags = append(flags, "--provider-id="+l.providerID+n.Spec.Name)
	}
	all := map[string]string{}
	maps.Copy(all, l.labels)
	if l.gpuLabels != nil {
		maps.Copy(all, l.gpuLabels(n.Spec))
	}
	var labels []string
	for _, key := range slices.Sorted(maps.Keys(all)) {
		labels = append(labels, key+"="+all[key])
	}
	if len(labels) > 0 {
		flags = append(flags, "--node-labels="+strings.Join(labels, ","))
	}
	return flags
}
