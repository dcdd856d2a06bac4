package inject

import (
	"maps"
	"path"
	"slices"
	"strings"

	deviceplugin "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
	cdi "tags.cncf.io/container-device-interface/specs-go"

	"github.com/gpuwright/gpuwright/internal/node/inject/hookchain"
)

const (
	// cdiKind is our own, because two specs that name one device make it unresolvable,
	// and NVIDIA's toolkit writes nvidia.com/gpu on hosts that have it.
	cdiKind = "gpuwright.io/gpu"

	// SpecName is the CDI spec's file name.
	SpecName = "gpuwright.json"
)

// cdiAnswer names devices by UUID. The kubelet replays it at each container start, and the
// runtime then resolves the names against the spec of that moment.
func cdiAnswer(uuids []string) *deviceplugin.ContainerAllocateResponse {
	answer := &deviceplugin.ContainerAllocateResponse{Envs: map[string]string{visibleDevices: noInjection}}
	for _, uuid := range uuids {
		answer.CdiDevices = append(answer.CdiDevices, &deviceplugin.CDIDevice{Name: CDIName(uuid)})
	}
	return answer
}

// CDIName is what a runtime knows a GPU or a MIG device by.
func CDIName(uuid string) string { return cdiKind + "=" + uuid }

// Spec returns the CDI spec, in the oldest version that can express it, with the hook at hookPath.
func (d *Description) Spec(hookPath string) (*cdi.Spec, error) {
	spec := &cdi.Spec{Kind: cdiKind, ContainerEdits: withHook(d.Driver.Edits, hookPath)}
	spec.ContainerEdits.Mounts = programsOnPath(spec.ContainerEdits.Mounts)
	for _, hook := range slices.Backward(spec.ContainerEdits.Hooks) {
		if slices.Contains(hook.Args, linkCommand) {
			hook.Args = slices.Concat(hook.Args, d.aliasArgs())
			break
		}
	}
	spec.ContainerEdits.Hooks = hookchain.Join(spec.ContainerEdits.Hooks, hookPath)
	for _, uuid := range d.UUIDs() {
		spec.Devices = append(spec.Devices, cdi.Device{Name: uuid, ContainerEdits: withHook(d.GPUs[uuid], hookPath)})
	}
	var err error
	spec.Version, err = cdi.MinimumRequiredVersion(spec)
	return spec, err
}

// aliasArgs repeats, in the other image layout, links such as libGLX_indirect.so.0. The driver sits where
// the host has it, and the linker's cache finds a library there only under its own names.
func (d *Description) aliasArgs() (args []string) {
	links := d.links()
	for _, link := range slices.Sorted(maps.Keys(links)) {
		library := links[link].ContainerPath
		if stem, _, _ := strings.Cut(path.Base(library), ".so"); strings.HasPrefix(path.Base(link), stem+".so") {
			continue
		}
		for _, alias := range containerPaths(link) {
			if alias != link {
				args = append(args, "--link", library+"::"+alias)
			}
		}
	}
	return args
}

// programsOnPath moves programs from the host's own prefix, such as GKE's, to where a container looks for them.
func programsOnPath(mounts []*cdi.Mount) (placed []*cdi.Mount) {
	for _, mount := range mounts {
		moved := *mount
		if isProgram(mount.ContainerPath) {
			moved.ContainerPath = containerPaths(mount.ContainerPath)[0]
		}
		placed = append(placed, &moved)
	}
	return placed
}

func withHook(edits cdi.ContainerEdits, hookPath string) cdi.ContainerEdits {
	hooks := edits.Hooks
	edits.Hooks = nil
	for _, hook := range hooks {
		moved := *hook
		if path.Base(hook.Path) == path.Base(hookPath) {
			moved.Path = hookPath
		}
		edits.Hooks = append(edits.Hooks, &moved)
	}
	return edits
}
