package agent

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/agent/holding"
	"github.com/gpuwright/gpuwright/internal/agent/publish/deviceplugin"
	"github.com/gpuwright/gpuwright/internal/agent/publish/dra"
	"github.com/gpuwright/gpuwright/internal/base/text"
	"github.com/gpuwright/gpuwright/internal/model/findings"
	"github.com/gpuwright/gpuwright/internal/model/topology"
	"github.com/gpuwright/gpuwright/internal/node/inventory"
	"github.com/gpuwright/gpuwright/internal/node/kubelet"
)

func (a *Agent) findHoldings(ctx context.Context, result *outcome) {
	result.heldAt, result.held = time.Now(), a.dra.Holdings()
	assignments, err := result.survey.Kubelet.Assignments(ctx, result.survey.Runtime)
	if errors.Is(err, kubelet.ErrAssignmentsUnknown) {
		result.held = append(result.held, holding.Unknown)
	}
	gpus := result.survey.Report(nil, nil).GPUs
	for _, one := range assignments {
		result.held = append(result.held, holding.Holding{Resource: one.Resource, ID: one.ID, Pod: one.PodName()}.Locate(gpus))
	}
	for _, name := range result.held.Resources() {
		// While a name is on offer the controller knows it, and no pod's coming or going has to be reported.
		if !v1alpha1.IsNVIDIAResource(name) && !slices.ContainsFunc(a.state.Spec.GPUs, func(rule v1alpha1.GPURule) bool { return string(rule.ResourceName) == name }) {
			result.report.HeldResources = append(result.report.HeldResources, v1alpha1.ResourceName(name))
		}
	}
}

// reportStalePods names the pods whose containers can never start again, so that the controller can have them replaced.
func (a *Agent) reportStalePods(result *outcome) {
	report := &result.report
	if report.StalePods = a.plugins.Stale(result.held).Pods(); len(report.StalePods) > 0 {
		report.Warnings = append(report.Warnings, *findings.New(v1alpha1.ReasonAllocationOutOfDate,
			"These pods keep their GPUs, and have a container that cannot start: %s", text.Some(report.StalePods)))
	}
}

// listed is empty where the kubelet cannot say.
func (a *Agent) listed(ctx context.Context) (assignments []kubelet.Assignment) {
	if latest := a.latest.Load(); latest != nil && latest.survey != nil && latest.survey.Kubelet != nil {
		assignments, _ = latest.survey.Kubelet.Listed(ctx)
	}
	return assignments
}

func (a *Agent) offer(result, earlier *outcome) deviceplugin.Offer {
	offer := deviceplugin.Offer{Dir: result.survey.Kubelet.DevicePluginDir, NoPreStart: result.report.DRA != nil}
	switch {
	case a.state.Spec.Uninstall:
	case result.report.BlockedBy(v1alpha1.ReasonRivalPlugin):
		offer.Stance = deviceplugin.StandingAside
	case result.report.BlockedBy(v1alpha1.ReasonLeftToNVIDIA): // withdrawn, before their plugin registers
	case result.provisional:
	// The kubelet fails waiting pods against an empty list, so we register only once there is a real one.
	case earlier.offer.Stance == deviceplugin.Offering, len(result.held.Resources()) > 0,
		slices.ContainsFunc(result.report.GPUs, func(gpu v1alpha1.GPU) bool { return len(gpu.Units(false)) > 0 }):
		offer.Stance, offer.Devices, offer.Held = deviceplugin.Offering, devices(result.survey, &result.report), result.held.Resources()
	}
	return offer
}

// devices lists what the device plugins tell the kubelet of.
func devices(s *inventory.Survey, report *v1alpha1.Report) (devices []deviceplugin.Device) {
	if report.DRA != nil {
		return nil
	}
	named := map[string]int{}
	for i, gpu := range report.GPUs {
		for _, unit := range gpu.Units(false) {
			device := deviceplugin.Device{
				Unit: unit, Healthy: gpu.State == v1alpha1.GPUHealthy,
				Place: topology.GPU{ID: unit.UUID, PCIAddress: gpu.PCIAddress, NUMANode: gpu.NUMANode},
			}
			if card := s.Cards[i]; card.Probed != nil {
				device.Place.Bridges, device.Place.NVLinks, device.Place.SwitchLinks = card.PCI.Bridges, card.Probed.NVLinks, card.Probed.SwitchLinks
			}
			// A card that was moved to another slot is also remembered, as lost, in its old one.
			if at, twice := named[unit.UUID]; !twice {
				named[unit.UUID] = len(devices)
				devices = append(devices, device)
			} else if device.Healthy {
				devices[at] = device
			}
		}
	}
	return devices
}

func (o *outcome) draOffer(report *v1alpha1.Report) dra.Offer {
	if o.leaving || o.provisional || report.StandsAside() || len(report.GPUs) == 0 {
		return dra.Offer{}
	}
	offer := dra.Offer{Active: report.DRA != nil, KubeletDir: o.survey.Kubelet.RootDir, NodeUID: o.ownerUID}
	for i := range report.GPUs {
		if offer.Active {
			offer.Devices = append(offer.Devices, dra.Devices(&o.survey.Cards[i], &report.GPUs[i], report.Driver)...)
		}
	}
	return offer
}

// show tells the kubelet and the API server of the latest pass, and of the faults that have been heard of since.
func (a *Agent) show() {
	a.showing.Lock()
	defer a.showing.Unlock()
	result := a.latest.Load()
	report, offer := result.report.DeepCopy(), result.offer
	a.health.Describe(report)
	if a.gate.Open(report, result.held, result.heldAt); offer.Stance == deviceplugin.Offering {
		offer.Devices, offer.Occupied = devices(result.survey, report), *a.occupied.Load()
	}
	a.plugins.Set(offer)
	registered, complete := a.plugins.Registered()
	report.Registered = registered
	if a.dra.Set(result.draOffer(report)); report.DRA != nil {
		report.DRA.Published = int32(a.dra.Published())
	}
	if err := a.registration.Load(); err != nil && *err != nil && report.Blocker == nil {
		report.Blocker = findings.New(v1alpha1.ReasonRegistrationFailed, "The GPUs cannot be offered: %v", *err)
	}
	if problem := a.monitor.Problem(); problem != nil {
		report.Warnings = append(report.Warnings, *problem)
	}
	a.shown.Store(report)
	// A pause ends once the kubelet and the ResourceSlices have what was decided during it.
	endsPause := ""
	if complete && a.dra.Settled() {
		endsPause = result.endsPause
	}
	a.link.Publish(result.nodeUID, *report, endsPause)
	signal(a.shownChanged)
}
