package host

import (
	"slices"

	"github.com/gpuwright/gpuwright/internal/model/distro"
)

// Distribution names the host's distribution, or nothing.
func Distribution(root Root) string {
	return distro.OfHost(root.Exists, root.OSRelease("ID"))
}

// InContainer reports whether the node is itself a container, as with kind, k3d, minikube and LXD.
// Its kernel, PCI bus and modules are then the outer host's.
func InContainer(root Root) bool {
	return slices.ContainsFunc([]string{"/kind/version", "/.dockerenv", "/run/.containerenv"}, root.Exists) ||
		slices.Contains([]string{"docker", "podman", "lxc", "lxc-libvirt", "systemd-nspawn"}, root.Value("/run/systemd/container"))
}
