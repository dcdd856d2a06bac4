package platform

import (
	"slices"

	"github.com/gpuwright/gpuwright/internal/host"
	"github.com/gpuwright/gpuwright/internal/platform/distribution"
)

// Distribution names the host's distribution, or nothing.
func Distribution(root host.Root) string {
	return distribution.OfHost(root.Exists, root.OSRelease("ID"))
}

// InContainer reports whether the node is itself a container, as with kind, k3d, minikube and LXD.
// Its kernel, PCI bus and modules are then the outer host's.
func InContainer(root host.Root) bool {
	return slices.ContainsFunc([]string{"/kind/version", "/.dockerenv", "/run/.containerenv"}, root.Exists) ||
		slices.Contains([]string{"docker", "podman", "lxc", "lxc-libvirt", "systemd-nspawn"}, root.Value("/run/systemd/container"))
}
