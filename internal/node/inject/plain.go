package inject

import (
	"maps"
	"slices"
	"strings"

	deviceplugin "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
	cdi "tags.cncf.io/container-device-interface/specs-go"
)

const (
	// Where NVIDIA's runtime is the default, it would add whatever GPUs the image's own value asks for.
	visibleDevices = "NVIDIA_VISIBLE_DEVICES"
	noInjection    = "void"
)

// PlainLimitations says what plain mounts lack, having no hooks.
var PlainLimitations = []string{
	"The linker cache is not rebuilt: `ldconfig -p` does not list the driver, and an image's own libcuda.so.1 wins",
	"CUDA forward-compatibility libraries in an image are not selected",
	"A pod has to be recreated before its containers can restart on a new driver or new device numbers",
	"Non-root containers need the host's video and render groups in supplementalGroups to open /dev/dri",
}

func (d *Description) plainAnswer(uuids []string) *deviceplugin.ContainerAllocateResponse {
	// PATH and LD_LIBRARY_PATH are never set: our value would replace the image's.
	answer := &deviceplugin.ContainerAllocateResponse{Envs: map[string]string{
		visibleDevices: noInjection,
		// Triton, which vLLM and torch.compile use, otherwise looks for libcuda with `ldconfig -p`.
		"TRITON_LIBCUDA_PATH": rhelLibraryDir,
	}}
	for _, node := range d.DeviceNodes(uuids) {
		answer.Devices = append(answer.Devices, &deviceplugin.DeviceSpec{ContainerPath: node.Path, HostPath: node.Path, Permissions: "rw"})
	}
	sources := d.plainMounts()
	for _, target := range slices.Sorted(maps.Keys(sources)) {
		answer.Mounts = append(answer.Mounts, &deviceplugin.Mount{ContainerPath: target, HostPath: sources[target], ReadOnly: true})
	}
	return answer
}

// plainMounts maps container paths to host files. What a hook would make as a link becomes one more mount.
func (d *Description) plainMounts() map[string]string {
	named := d.links()
	for _, mount := range d.Driver.Edits.Mounts {
		named[d.loadedAs(mount)] = mount
	}
	sources := map[string]string{}
	for _, name := range slices.Sorted(maps.Keys(named)) {
		if mount := named[name]; worksAsPlainMount(mount) {
			for _, target := range containerPaths(name) {
				sources[target] = mount.HostPath
			}
		}
	}
	return sources
}

// worksAsPlainMount leaves out firmware, which only the kernel reads, and the daemons' sockets, which come
// and go: a runtime makes a directory on the host in place of a source that is missing.
func worksAsPlainMount(mount *cdi.Mount) bool {
	return slices.Contains(mount.Options, "ro") && !strings.Contains(mount.HostPath, "/firmware/")
}
