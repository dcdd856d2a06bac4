package inject

import (
	"cmp"
	"maps"
	"path"
	"slices"
	"strings"

	deviceplugin "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
	cdi "tags.cncf.io/container-device-interface/specs-go"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/node/host"
)

// providerLibraryDir is where CUDA's images expect a host's driver. It leads their LD_LIBRARY_PATH, and so wins over their linker cache.
const providerLibraryDir = "/usr/local/nvidia/lib64"

// inCompatPackage are the libraries of which CUDA's images have a copy of their own.
var inCompatPackage = []string{"libcuda.so.1", "libnvidia-nvvm.so.4", "libnvidia-ptxjitcompiler.so.1"}

// PlainLimitations says what plain mounts lack, having no hooks.
var PlainLimitations = []string{
	"The linker cache is not rebuilt: `ldconfig -p` does not list the driver, and a libcuda.so.1 that an image lists there wins, unless its LD_LIBRARY_PATH has " + providerLibraryDir,
	"CUDA forward-compatibility libraries are used only if they come first in LD_LIBRARY_PATH",
	"A pod has to be recreated before its containers can restart on a new driver or new device numbers",
	"A pod's own value of NVIDIA_VISIBLE_DEVICES stays, and only NVIDIA's runtime acts on it",
}

func (d *Description) addPlainMounts(answer *deviceplugin.ContainerAllocateResponse, uuids []string) {
	// Triton, which vLLM and torch.compile use, otherwise looks for libcuda with `ldconfig -p`.
	answer.Envs["TRITON_LIBCUDA_PATH"] = rhelLibraryDir
	for _, node := range d.DeviceNodes(uuids) {
		answer.Devices = append(answer.Devices, &deviceplugin.DeviceSpec{ContainerPath: node.Path, HostPath: cmp.Or(d.OpenTwin(node), node.Path), Permissions: "rw"})
	}
	sources := d.plainMounts()
	for _, target := range slices.Sorted(maps.Keys(sources)) {
		answer.Mounts = append(answer.Mounts, &deviceplugin.Mount{ContainerPath: target, HostPath: sources[target], ReadOnly: true})
	}
}

// OpenTwin returns the path in host.OpenNodesDir that stands in for a device node, or nothing if the node itself will do.
func (d *Description) OpenTwin(node *cdi.DeviceNode) string {
	if d.Method == v1alpha1.InjectionCDI || d.HostNodesOnly || !closedToOthers(node) {
		return ""
	}
	return path.Join(host.OpenNodesDir, path.Base(node.Path))
}

// plainMounts maps container paths to host files. What a hook would make as a link becomes one more mount.
func (d *Description) plainMounts() map[string]string {
	named := d.links()
	for _, mount := range d.Driver.Edits.Mounts {
		named[d.loadedAs(mount)] = mount
	}
	sources := map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(named)) {
		if mount := named[name]; worksAsPlainMount(mount) && d.Driver.Loaders[mount.HostPath] == "" {
			for _, target := range containerPaths(name) {
				sources[target] = mount.HostPath
			}
			if slices.Contains(inCompatPackage, path.Base(name)) {
				sources[path.Join(providerLibraryDir, path.Base(name))] = mount.HostPath
			}
		}
	}
	maps.Copy(sources, d.Driver.Aliases)
	for _, dir := range libraryDirs32 {
		maps.Copy(sources, d.libraries32(dir))
	}
	return sources
}

// worksAsPlainMount leaves out firmware, which only the kernel reads, and the daemons' sockets, which come
// and go: a runtime makes a directory on the host in place of a source that is missing.
func worksAsPlainMount(mount *cdi.Mount) bool {
	return slices.Contains(mount.Options, "ro") && !strings.Contains(mount.HostPath, "/firmware/")
}
