package inject

import (
	"maps"
	"path"
	"slices"

	deviceplugin "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
	cdi "tags.cncf.io/container-device-interface/specs-go"

	"github.com/gpuwright/gpuwright/internal/node/inject/hookchain"
	"github.com/gpuwright/gpuwright/internal/node/probe"
)

const (
	// cdiKind is our own, because two specs that name one device make it unresolvable,
	// and NVIDIA's toolkit writes nvidia.com/gpu on hosts that have it.
	cdiKind = "gpuwright.io/gpu"

	// SpecName is the CDI spec's file name.
	SpecName = "gpuwright.json"
)

// addCDINames names devices by UUID. The kubelet replays the answer at each container start, and the
// runtime then resolves the names against the spec of that moment.
func addCDINames(answer *deviceplugin.ContainerAllocateResponse, uuids []string) {
	for _, uuid := range uuids {
		answer.CdiDevices = append(answer.CdiDevices, &deviceplugin.CDIDevice{Name: CDIName(uuid)})
	}
}

// CDIName is what a runtime knows a GPU or a MIG device by.
func CDIName(uuid string) string { return cdiKind + "=" + uuid }

// Spec returns the CDI spec, in the oldest version that can express it, with the hook at hookPath.
func (d *Description) Spec(hookPath string) (*cdi.Spec, error) {
	spec := &cdi.Spec{Kind: cdiKind, ContainerEdits: forContainer(d.Driver.Edits, hookPath)}
	common := &spec.ContainerEdits
	common.Mounts = programsOnPath(common.Mounts)
	sources32 := d.libraries32(libraryDirs32[0])
	for _, target := range slices.Sorted(maps.Keys(sources32)) {
		common.Mounts = append(common.Mounts, &cdi.Mount{HostPath: sources32[target], ContainerPath: target, Options: []string{"ro", "nosuid", "nodev", "bind"}})
	}
	common.Hooks = hookchain.Join(d.completeHooks(common.Hooks), hookPath)
	for _, uuid := range d.UUIDs() {
		spec.Devices = append(spec.Devices, cdi.Device{Name: uuid, ContainerEdits: forContainer(d.GPUs[uuid], hookPath)})
	}
	var err error
	spec.Version, err = cdi.MinimumRequiredVersion(spec)
	return spec, err
}

// programsOnPath moves programs from the host's own prefix, such as GKE's, to where a container looks for them.
func programsOnPath(mounts []*cdi.Mount) (placed []*cdi.Mount) {
	for _, mount := range mounts {
		moved := *mount
		if probe.IsProgram(mount.ContainerPath) {
			moved.ContainerPath = containerPaths(mount.ContainerPath)[0]
		}
		placed = append(placed, &moved)
	}
	return placed
}

// forContainer returns a copy that names the hook where the host has it, and whose device nodes any user can open.
func forContainer(edits cdi.ContainerEdits, hookPath string) cdi.ContainerEdits {
	edits.DeviceNodes = slices.Clone(edits.DeviceNodes)
	for i, node := range edits.DeviceNodes {
		if closedToOthers(node) {
			edits.DeviceNodes[i] = new(*node)
			edits.DeviceNodes[i].FileMode = new(*node.FileMode | 0o666)
		}
	}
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
