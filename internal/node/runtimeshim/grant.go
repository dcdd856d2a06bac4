package runtimeshim

import (
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	oci "github.com/opencontainers/runtime-spec/specs-go"
	"tags.cncf.io/container-device-interface/pkg/cdi"
	cdispec "tags.cncf.io/container-device-interface/specs-go"
)

const visibleDevices = "NVIDIA_VISIBLE_DEVICES"

// GPUs is what the handler can give.
type GPUs struct {
	FormatVersion int           `json:"formatVersion"`
	Spec          *cdispec.Spec `json:"spec"`
	// Names has the spec's devices for each word that the variable may hold.
	Names map[string][]string `json:"names"`
}

// edit returns a container's config.json with its GPUs, or nil if it is due none.
func (s *Settings) edit(config []byte, load func(*GPUs) error) ([]byte, error) {
	var container oci.Spec
	if err := json.Unmarshal(config, &container); err != nil || container.Process == nil {
		return nil, err
	}
	asked := ""
	for _, variable := range container.Process.Env {
		if value, found := strings.CutPrefix(variable, visibleDevices+"="); found {
			asked = value
		}
	}
	namespace := container.Annotations[s.NamespaceAnnotation]
	if asked == "" || asked == "void" || namespace == "" || !slices.Contains(s.Namespaces, namespace) && !slices.Contains(s.Namespaces, "*") {
		return nil, nil
	}
	// It has requested a GPU, and its own value has overridden the one that came with that.
	if slices.ContainsFunc(container.Mounts, func(mount oci.Mount) bool { return strings.HasPrefix(path.Base(mount.Destination), "libcuda.so") }) {
		return nil, nil
	}
	var gpus GPUs
	if load(&gpus) != nil || gpus.Spec == nil {
		return nil, errors.New("this node's GPUs are not ready; `kubectl get gpunodes` says why")
	}
	var devices []string
	for word := range strings.SplitSeq(asked, ",") {
		named, known := gpus.Names[strings.TrimSpace(word)]
		if !known {
			return nil, fmt.Errorf("%s names %.64q, which is no GPU in service here; use all, an index or a UUID", visibleDevices, word)
		}
		devices = append(devices, named...)
	}
	edits := &cdi.ContainerEdits{ContainerEdits: &gpus.Spec.ContainerEdits}
	for i := range gpus.Spec.Devices {
		if device := &gpus.Spec.Devices[i]; slices.Contains(devices, device.Name) {
			edits = edits.Append(&cdi.ContainerEdits{ContainerEdits: &device.ContainerEdits})
		}
	}
	if err := edits.Apply(&container); err != nil {
		return nil, err
	}
	return json.Marshal(&container)
}
