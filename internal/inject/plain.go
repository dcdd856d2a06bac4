package inject

import (
	"maps"
	"path"
	"runtime"
	"slices"
	"strings"

	deviceplugin "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
	cdi "tags.cncf.io/container-device-interface/specs-go"
)

const (
	// Where NVIDIA's runtime is the default, it would add whatever GPUs the image's own value asks for.
	visibleDevices = "NVIDIA_VISIBLE_DEVICES"
	noInjection    = "void"

	rhelLibraryDir = "/usr/lib64"
)

// PlainLimitations says what plain mounts lack, having no hooks.
var PlainLimitations = []string{
	"The linker cache is not rebuilt: `ldconfig -p` does not list the driver, and an image's own libcuda.so.1 wins",
	"CUDA forward-compatibility libraries in an image are not selected",
	"A pod has to be recreated before its containers can restart on a new driver or new device numbers",
	"Non-root containers need the host's video and render groups in supplementalGroups to open /dev/dri",
}

// libraryDirs are searched by glibc without any cache, in Debian's layout and in RHEL's.
// The image cannot be seen from here, so every library goes into both.
var libraryDirs = []string{
	"/usr/lib/" + map[string]string{"amd64": "x86_64", "arm64": "aarch64"}[runtime.GOARCH] + "-linux-gnu",
	rhelLibraryDir,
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
	sources := map[string]string{}
	named := map[string]string{} // every name that a file would have under CDI
	place := func(name, source string) {
		for _, target := range containerPaths(name) {
			sources[target] = source
		}
	}
	for _, mount := range d.Driver.Edits.Mounts {
		if !worksAsPlainMount(mount) {
			continue
		}
		name := mount.ContainerPath
		named[name] = mount.HostPath
		if soname := d.Driver.Sonames[mount.HostPath]; soname != "" {
			name = path.Join(path.Dir(name), path.Base(soname))
			named[name] = mount.HostPath
		}
		place(name, mount.HostPath)
	}
	links := hookLinks(d.Driver.Edits.Hooks)
	for link, target := range links {
		// Links can lead to links; a chain longer than their number is a loop.
		for range len(links) {
			if source, found := named[target]; found {
				place(link, source)
				break
			}
			target = links[target]
		}
	}
	return sources
}

// worksAsPlainMount leaves out firmware, which only the kernel reads, and the daemons' sockets, which come
// and go: a runtime makes a directory on the host in place of a source that is missing.
func worksAsPlainMount(mount *cdi.Mount) bool {
	return slices.Contains(mount.Options, "ro") && !strings.Contains(mount.HostPath, "/firmware/")
}

// containerPaths says where an image of any layout looks for a file that CDI would put at name.
func containerPaths(name string) []string {
	dir, file := path.Split(name)
	switch parent := path.Base(dir); {
	case parent == "bin" || parent == "sbin":
		return []string{path.Join("/usr/bin", file)}
	case !strings.Contains(file, ".so") || strings.Contains(dir, "/xorg/"):
		return []string{name}
	case parent == "vdpau" || parent == "gbm":
		file = path.Join(parent, file)
	}
	var paths []string
	for _, dir := range libraryDirs {
		paths = append(paths, path.Join(dir, file))
	}
	return paths
}

// hookLinks maps each link in the hooks' "--link target::link" arguments to its absolute target.
func hookLinks(hooks []*cdi.Hook) map[string]string {
	links := map[string]string{}
	for _, hook := range hooks {
		if !slices.Contains(hook.Args, "create-symlinks") {
			continue
		}
		for _, arg := range hook.Args {
			if target, link, isLink := strings.Cut(arg, "::"); isLink {
				if !path.IsAbs(target) {
					target = path.Join(path.Dir(link), target)
				}
				links[link] = target
			}
		}
	}
	return links
}
