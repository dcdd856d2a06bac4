package deviceplugin

import (
	"context"
	"fmt"
	"log/slog"
	"slices"

	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
)

// reallyFree leaves out the devices that a pod has. A kubelet that is asked for its pods' resources during an Allocate can take
// that device for free again (kubernetes/kubernetes#137534), while it still lists it. To ask is safe here, before the Allocate.
func (p *Plugin) reallyFree(ctx context.Context, request *api.ContainerPreferredAllocationRequest) []string {
	ctx, cancel := context.WithTimeout(ctx, admissionDeadline/2) // a late answer would fail the pod
	defer cancel()
	forgotten := map[string]string{}
	for _, held := range p.Listed(ctx) {
		// What must be included is from the same pod's init container.
		if held.Resource == p.resource && slices.Contains(request.GetAvailableDeviceIDs(), held.ID) && !slices.Contains(request.GetMustIncludeDeviceIDs(), held.ID) {
			forgotten[held.ID] = held.PodName()
			slog.Warn("the kubelet offers a device that a pod has", "gpu", held.ID, "pod", forgotten[held.ID])
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.forgotten = forgotten
	return slices.DeleteFunc(slices.Clone(request.GetAvailableDeviceIDs()), func(id string) bool { return forgotten[id] != "" })
}

// checkFree refuses such a device, which the kubelet takes if too few others are free.
func (p *Plugin) checkFree(ids []string) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	forgotten := p.forgotten
	p.forgotten = nil
	for _, id := range ids {
		if holder := forgotten[id]; holder != "" {
			return fmt.Errorf("the kubelet has already given %s to %s. Delete this pod so that it is allocated again", id, holder)
		}
	}
	return nil
}
