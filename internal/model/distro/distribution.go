// Package distro is the table of Kubernetes distributions. A name only chooses advice, and the tables
// only add places to look: a node that is none of these works the same.
package distro

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
)

// Distribution is one entry of the table.
type Distribution struct {
	// Name is what a GPUNode's status shows.
	Name string
	// Fixes replace the catalog's where the cure is another here.
	Fixes map[v1alpha1.Reason]string
	// BringsDriver is true where an installer of its own may be at work on a node that has no driver yet.
	BringsDriver bool
	// DriverToolkit is true where the cluster has images with its nodes' kernel headers.
	DriverToolkit bool

	// Any one mark is enough. These are the Node's: the start of a label's key, and parts of its other fields.
	label, kubeletVersion, osImage, providerID string
	// These are the host's: a file, and the ID in os-release.
	file, osID string

	// pluginLabel marks the nodes on which the distribution runs a device plugin of its own, unless noPluginLabel is true there.
	pluginLabel, noPluginLabel string

	sockets, driverDirs []string
	way                 Way
}

// OfHost names the distribution whose files a host has, or nothing.
func OfHost(exists func(path string) bool, osID string) string {
	return first(func(d *Distribution) bool { return d.file != "" && exists(d.file) || d.osID != "" && d.osID == osID })
}

// OfNode names a node's distribution from the Node itself, or else from its agent's report, which may be nil.
func OfNode(node *corev1.Node, report *v1alpha1.Report) string {
	has := func(text, mark string) bool { return mark != "" && strings.Contains(text, mark) }
	keys := slices.AppendSeq(make([]string, 0, 128), maps.Keys(node.Labels)) // on the stack
	name := first(func(d *Distribution) bool {
		if d.label != "" && slices.ContainsFunc(keys, func(key string) bool { return strings.HasPrefix(key, d.label) }) {
			return true
		}
		info := &node.Status.NodeInfo
		return has(info.KubeletVersion, d.kubeletVersion) || has(info.OSImage, d.osImage) || has(node.Spec.ProviderID, d.providerID)
	})
	if report == nil || report.Platform == nil {
		return name
	}
	return cmp.Or(name, report.Platform.Distribution)
}

// BringsPlugin reports whether a distribution will run its own device plugin on the node that has these labels.
func BringsPlugin(labels map[string]string) bool {
	return first(func(d *Distribution) bool { return labels[d.pluginLabel] != "" && labels[d.noPluginLabel] != "true" }) != ""
}

// Named returns an entry, which is blank for a name that is not known.
func Named(name string) Distribution {
	if at := slices.IndexFunc(All, func(d Distribution) bool { return d.Name == name }); at >= 0 {
		return All[at]
	}
	return Distribution{}
}

func first(matches func(*Distribution) bool) string {
	for i := range All {
		if matches(&All[i]) {
			return All[i].Name
		}
	}
	return ""
}

// Fix returns the first fix that one of these distributions has of its own, or nothing.
func Fix(reason v1alpha1.Reason, names ...string) string {
	for i := range All {
		if fix := All[i].Fixes[reason]; fix != "" && slices.Contains(names, All[i].Name) {
			return fix
		}
	}
	return ""
}

// Sockets lists where runtimes listen by default. The stock containerd's is last, since a host with
// a runtime of its distribution's own often has Docker's containerd there too.
func Sockets() (sockets []string) {
	for i := range All {
		sockets = append(sockets, All[i].sockets...)
	}
	return append(sockets, "/run/crio/crio.sock", "/run/cri-dockerd.sock", "/run/containerd/containerd.sock")
}

// ProgramDirs lists where Flatcar, NixOS and Bottlerocket keep the driver's programs, away from its libraries.
var ProgramDirs = []string{"/opt/bin", "/run/current-system/sw/bin", "/usr/libexec/nvidia/tesla/bin"}

// DriverDirs lists where drivers are kept that the linker may not know of.
func DriverDirs() (dirs []string) {
	for i := range All {
		dirs = append(dirs, All[i].driverDirs...)
	}
	const nixOS, flatcar = "/run/opengl-driver/lib", "/opt/nvidia/current/usr/lib64"
	return append(dirs, "/usr/local/nvidia/lib64", "/usr/local/nvidia/lib", "/usr/local/lib64", "/usr/local/lib", nixOS, flatcar)
}
