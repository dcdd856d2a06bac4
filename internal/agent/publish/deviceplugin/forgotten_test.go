package deviceplugin

import (
	"context"
	"slices"
	"strings"
	"testing"

	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/model/topology"
	"github.com/gpuwright/gpuwright/internal/node/cri"
	"github.com/gpuwright/gpuwright/internal/node/kubelet"
)

func TestADeviceThatTheKubeletHasForgottenIsNotGivenTwice(t *testing.T) {
	plugin := New(v1alpha1.ResourceGPU, Config{Listed: func(context.Context) []kubelet.Assignment {
		return []kubelet.Assignment{{Container: cri.Container{Namespace: "team", Pod: "first"}, Resource: v1alpha1.ResourceGPU, ID: "GPU-a"}}
	}})
	var devices []Device
	for _, id := range []string{"GPU-a", "GPU-b"} {
		devices = append(devices, Device{Unit: v1alpha1.Unit{UUID: id}, Place: topology.GPU{ID: id}})
	}
	plugin.Set(Offer{Devices: devices})
	preferred := func(required ...string) []string {
		response, err := plugin.GetPreferredAllocation(t.Context(), &api.PreferredAllocationRequest{ContainerRequests: []*api.ContainerPreferredAllocationRequest{
			{AvailableDeviceIDs: []string{"GPU-a", "GPU-b"}, MustIncludeDeviceIDs: required, AllocationSize: 1},
		}})
		if err != nil {
			t.Fatal(err)
		}
		return response.GetContainerResponses()[0].GetDeviceIDs()
	}

	if got := preferred("GPU-a"); !slices.Equal(got, []string{"GPU-a"}) {
		t.Errorf("an init container's device is not reused: %v", got)
	}
	if got := preferred(); !slices.Equal(got, []string{"GPU-b"}) {
		t.Errorf("it prefers %v", got)
	}
	_, err := plugin.Allocate(t.Context(), &api.AllocateRequest{ContainerRequests: []*api.ContainerAllocateRequest{{DevicesIds: []string{"GPU-a"}}}})
	if err == nil || !strings.Contains(err.Error(), "team/first") {
		t.Errorf("the allocation gives %v", err)
	}
}
