package kubelet

import (
	"path"
	"slices"
	"testing"

	"github.com/gpuwright/gpuwright/internal/node/host/hosttest"
)

func FuzzCheckpoint(f *testing.F) {
	f.Add(`{"Data": {"PodDeviceEntries": [{"PodUID": "a", "ResourceName": "nvidia.com/gpu", "DeviceIDs": {"0": ["b"], "1": ["a"]}, "AllocResp": "CgA="}]}}`)
	f.Fuzz(func(t *testing.T, content string) {
		h := hosttest.New(t)
		h.Write(path.Join("/plugins", "kubelet_internal_checkpoint"), content)
		allocations, err := ReadCheckpoint(h.Root, "/plugins")
		if err != nil && allocations != nil || slices.ContainsFunc(allocations, func(a Allocation) bool { return !slices.IsSorted(a.IDs) }) {
			t.Errorf("got %+v and %v", allocations, err)
		}
	})
}
