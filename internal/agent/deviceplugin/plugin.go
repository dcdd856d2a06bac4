// Package deviceplugin offers GPUs to the kubelet.
package deviceplugin

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"

	"google.golang.org/grpc"
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/gpuwright/gpuwright/internal/host"
	"github.com/gpuwright/gpuwright/internal/inject"
	"github.com/gpuwright/gpuwright/internal/topology"
)

// Describer returns a description that is true, at this moment, for these GPUs.
type Describer func(ctx context.Context, uuids []string) (*inject.Description, error)

// Plugin implements the kubelet's device plugin API for one resource.
type Plugin struct {
	api.UnimplementedDevicePluginServer

	resource string
	root     host.Root
	describe Describer

	mu    sync.Mutex
	state state
	// changed is closed, and replaced, when state changes.
	changed chan struct{}
	// answers holds the latest answer that this process gave for each device.
	answers map[string]*api.ContainerAllocateResponse
}

// New returns a plugin that offers nothing.
func New(resource string, root host.Root, describe Describer) *Plugin {
	return &Plugin{
		resource: resource, root: root, describe: describe,
		changed: make(chan struct{}), answers: map[string]*api.ContainerAllocateResponse{},
	}
}

var options = &api.DevicePluginOptions{PreStartRequired: true, GetPreferredAllocationAvailable: true}

// GetDevicePluginOptions implements the API.
func (p *Plugin) GetDevicePluginOptions(context.Context, *api.Empty) (*api.DevicePluginOptions, error) {
	return options, nil
}

// ListAndWatch implements the API.
func (p *Plugin) ListAndWatch(_ *api.Empty, stream grpc.ServerStreamingServer[api.ListAndWatchResponse]) error {
	for {
		current, changed := p.snapshot()
		list := &api.ListAndWatchResponse{}
		for _, device := range current.Devices {
			entry := &api.Device{ID: device.ID, Health: api.Unhealthy}
			if device.Healthy {
				entry.Health = api.Healthy
			}
			if device.NUMANode != nil {
				entry.Topology = &api.TopologyInfo{Nodes: []*api.NUMANode{{ID: int64(*device.NUMANode)}}}
			}
			list.Devices = append(list.Devices, entry)
		}
		if current.Stance == Offering {
			if err := stream.Send(list); err != nil {
				return err
			}
		}
		select {
		case <-changed:
		case <-stream.Context().Done():
			return nil
		}
	}
}

// GetPreferredAllocation implements the API.
func (p *Plugin) GetPreferredAllocation(_ context.Context, request *api.PreferredAllocationRequest) (*api.PreferredAllocationResponse, error) {
	current, _ := p.snapshot()
	response := &api.PreferredAllocationResponse{}
	for _, container := range request.GetContainerRequests() {
		var available []topology.GPU
		for _, device := range current.Devices {
			if slices.Contains(container.GetAvailableDeviceIDs(), device.ID) {
				available = append(available, device.GPU)
			}
		}
		picked := topology.Pick(available, container.GetMustIncludeDeviceIDs(), int(container.GetAllocationSize()))
		response.ContainerResponses = append(response.ContainerResponses, &api.ContainerPreferredAllocationResponse{DeviceIDs: picked})
	}
	return response, nil
}

// Allocate implements the API.
func (p *Plugin) Allocate(ctx context.Context, request *api.AllocateRequest) (*api.AllocateResponse, error) {
	response := &api.AllocateResponse{}
	for _, container := range request.GetContainerRequests() {
		uuids := container.GetDevicesIds()
		description, err := p.describe(ctx, uuids)
		if err != nil {
			return nil, err
		}
		answer, err := description.Answer(uuids)
		if err != nil {
			return nil, err
		}
		p.mu.Lock()
		for _, uuid := range uuids {
			p.answers[uuid] = answer
		}
		p.mu.Unlock()
		slog.Info("allocated", "gpus", uuids, "method", description.Method)
		response.ContainerResponses = append(response.ContainerResponses, answer)
	}
	return response, nil
}

// PreStartContainer runs before every start of a container, and refuses one whose answer has gone stale.
// With CDI the answer stays good, and the call makes sure that the spec behind it is current.
func (p *Plugin) PreStartContainer(ctx context.Context, request *api.PreStartContainerRequest) (*api.PreStartContainerResponse, error) {
	uuids := request.GetDevicesIds()
	description, err := p.describe(ctx, uuids)
	if err != nil {
		return nil, err
	}
	earlier, err := p.earlierAnswer(uuids)
	if err == nil {
		err = description.CheckReplay(earlier, uuids, p.root.Exists)
	}
	if err != nil {
		slog.Warn("refused a container's start", "gpus", uuids, "err", err)
		return nil, err
	}
	return &api.PreStartContainerResponse{}, nil
}

// earlierAnswer returns the answer that the kubelet is about to replay for a container with these devices.
func (p *Plugin) earlierAnswer(uuids []string) (*api.ContainerAllocateResponse, error) {
	current, _ := p.snapshot()
	allocations, err := readCheckpoint(p.root, current.Dir)
	for _, allocation := range allocations {
		if slices.Equal(allocation.devices, slices.Sorted(slices.Values(uuids))) {
			return allocation.answer, nil
		}
	}
	// The checkpoint is the kubelet's own affair. Should its format change, new pods must still start.
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(uuids) > 0 && p.answers[uuids[0]] != nil {
		return p.answers[uuids[0]], nil
	}
	if err == nil {
		err = errNotInCheckpoint
	}
	return nil, fmt.Errorf("this pod's GPU allocation cannot be verified (%w). Delete the pod so that it is allocated again", err)
}
