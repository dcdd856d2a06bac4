package kubelet

import (
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"

	"github.com/gpuwright/gpuwright/internal/node/host"
)

// Allocation is one container's share of one resource, as the kubelet has recorded it.
// Its pod may have ended: the kubelet forgets one only at its next allocation.
type Allocation struct {
	PodUID, Container, Resource string
	// IDs are sorted.
	IDs []string
	// Answer is the plugin's, encoded, which the kubelet replays at each start of the container.
	Answer []byte
}

// ReadCheckpoint reads the file that the kubelet keeps in the device plugin directory.
func ReadCheckpoint(root host.Root, dir string) (allocations []Allocation, err error) {
	content, err := root.ReadFile(path.Join(dir, "kubelet_internal_checkpoint"))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	var checkpoint struct {
		Data struct {
			PodDeviceEntries []struct {
				PodUID, ContainerName, ResourceName string
				DeviceIDs                           map[string][]string // by NUMA node
				AllocResp                           []byte
			}
		}
	}
	if err := json.Unmarshal(content, &checkpoint); err != nil {
		return nil, fmt.Errorf("reading the kubelet's checkpoint: %w", err)
	}
	for _, entry := range checkpoint.Data.PodDeviceEntries {
		allocation := Allocation{PodUID: entry.PodUID, Container: entry.ContainerName, Resource: entry.ResourceName, Answer: entry.AllocResp}
		for _, ids := range entry.DeviceIDs {
			allocation.IDs = append(allocation.IDs, ids...)
		}
		slices.Sort(allocation.IDs)
		allocations = append(allocations, allocation)
	}
	return allocations, nil
}
