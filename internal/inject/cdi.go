package inject

import (
	"path"

	deviceplugin "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
	cdi "tags.cncf.io/container-device-interface/specs-go"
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
		answer.CdiDevices = append(answer.CdiDevices, &deviceplugin.CDIDevice{Name: cdiKind + "=" + uuid})
	}
	return answer
}

// Spec returns the CDI spec, in the oldest version that can express it, with the hook at hookPath.
func (d *Description) Spec(hookPath string) (*cdi.Spec, error) {
	spec := &cdi.Spec{Kind: cdiKind, ContainerEdits: withHook(d.Driver.Edits, hookPath)}
	for _, uuid := range d.UUIDs() {
		spec.Devices = append(spec.Devices, cdi.Device{Name: uuid, ContainerEdits: withHook(d.GPUs[uuid], hookPath)})
	}
	var err error
	spec.Version, err = cdi.MinimumRequiredVersion(spec)
	return spec, err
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
