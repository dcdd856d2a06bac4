package deviceplugin

import (
	"reflect"
	"slices"

	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/model/facts"
	"github.com/gpuwright/gpuwright/internal/model/topology"
)

// Device is a unit that the kubelet is told of.
type Device struct {
	v1alpha1.Unit
	// Place is its card's, under the unit's own UUID.
	Place   topology.GPU
	Healthy bool
}

// Stance is the plugin's toward the kubelet.
type Stance int

const (
	// Withdrawn has no registration.
	Withdrawn Stance = iota
	// Offering keeps the devices registered.
	Offering
	// StandingAside says nothing more, and leaves an open stream open until Disconnect: the kubelet
	// takes its end for that of the plugin that has replaced us, and drops that one.
	StandingAside
)

// Offer is what the agent wants the kubelet to have.
type Offer struct {
	Stance Stance
	// Dir is the device plugin directory on the host.
	Dir     string
	Devices []Device
	// Held are the resources that running pods have. Their containers restart only while each has a plugin.
	Held []string
	// Occupied are devices that are out of service, and that are listed as healthy because a pod has them. The scheduler
	// takes that pod's request off the Node's allocatable, which would otherwise cost the node a second, healthy device.
	Occupied facts.Holdings
	// NoPreStart is for a node on DRA. Its kubelet would want that call for a pod whose request it has mapped
	// onto a claim, find no device, and fail the container. Such a node uses CDI, whose answers stay good.
	NoPreStart bool
}

// state is an offer, and a count of the times that an earlier registration could not go on.
type state struct {
	Offer
	epoch int
}

// Set replaces the offer.
func (p *Plugin) Set(offer Offer) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if reflect.DeepEqual(offer, p.state.Offer) {
		return
	}
	if offer.Stance != StandingAside && (offer.Stance != p.state.Stance || offer.Dir != p.state.Dir || offer.NoPreStart != p.state.NoPreStart) {
		p.state.epoch++
	}
	p.state.Offer = offer
	p.announce()
}

// disconnect ends the present registration.
func (p *Plugin) disconnect() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.state.epoch++
	p.announce()
}

// announce needs the lock.
func (p *Plugin) announce() {
	close(p.changed)
	p.changed = make(chan struct{})
}

// list is what the kubelet is told.
func (o *Offer) list() (list []*api.Device) {
	anyHealthy := slices.ContainsFunc(o.Devices, func(device Device) bool { return device.Healthy })
	for _, device := range o.Devices {
		for _, id := range device.IDs() {
			entry := &api.Device{ID: id, Health: api.Unhealthy}
			if device.Healthy {
				entry.Health = api.Healthy
			}
			if node := device.Place.NUMANode; node != nil {
				entry.Topology = &api.TopologyInfo{Nodes: []*api.NUMANode{{ID: int64(*node)}}}
			}
			list = append(list, entry)
		}
	}
	if !anyHealthy {
		return list // there is no device that an occupied one could cost
	}
	for _, held := range o.Occupied {
		if at := slices.IndexFunc(list, func(entry *api.Device) bool { return entry.GetID() == held.ID }); at >= 0 {
			list[at].Health = api.Healthy
		} else {
			list = append(list, &api.Device{ID: held.ID, Health: api.Healthy})
		}
	}
	return list
}

func (p *Plugin) snapshot() (state, <-chan struct{}) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.state, p.changed
}
