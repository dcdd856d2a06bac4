package agent

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/agent/publish/deviceplugin"
	"github.com/gpuwright/gpuwright/internal/agent/publish/dra"
	"github.com/gpuwright/gpuwright/internal/base/text"
	"github.com/gpuwright/gpuwright/internal/model/facts"
	"github.com/gpuwright/gpuwright/internal/model/findings"
	"github.com/gpuwright/gpuwright/internal/model/modes/mpsmode"
	"github.com/gpuwright/gpuwright/internal/model/plan"
	"github.com/gpuwright/gpuwright/internal/model/readiness"
	"github.com/gpuwright/gpuwright/internal/model/topology"
	"github.com/gpuwright/gpuwright/internal/node/host"
	"github.com/gpuwright/gpuwright/internal/node/inventory"
	"github.com/gpuwright/gpuwright/internal/node/kubelet"
)

func (a *Agent) findHoldings(ctx context.Context, result *outcome) {
	result.heldAt, result.held = time.Now(), a.dra.Holdings()
	assignments, err := result.Survey.Kubelet.Assignments(ctx, result.Survey.Runtime)
	if errors.Is(err, kubelet.ErrAssignmentsUnknown) {
		result.held = append(result.held, facts.UnknownHolding)
	}
	gpus := result.Survey.GPUs()
	for _, one := range assignments {
		// After a reboot the kubelet lists a claim's partition before it has asked for it again.
		if _, isPartition := v1alpha1.ParsePartitionID(one.ID); isPartition && !slices.ContainsFunc(gpus, func(gpu v1alpha1.GPU) bool { return gpu.UUIDFor(one.ID) != "" }) {
			continue
		}
		// To count another plugin's virtual machine would have us register that plugin's resource.
		if a.Root.IsGPU(one.ID) && a.settings.Records.ForVMs[one.ID].ResourceName == "" {
			continue
		}
		result.held = append(result.held, facts.Holding{Resource: one.Resource, ID: one.ID, Pod: one.PodName()}.Locate(gpus))
	}
}

// reportHoldings names what the controller cannot know of the pods that have GPUs.
func (a *Agent) reportHoldings(result *outcome) {
	report := &result.report
	for _, name := range result.held.Resources() {
		// While a name is on offer the controller knows it, and no pod's coming or going has to be reported.
		if !v1alpha1.IsNVIDIAResource(name) && !slices.ContainsFunc(a.state.Spec.GPUs, func(rule v1alpha1.GPURule) bool { return string(rule.ResourceName) == name }) {
			report.HeldResources = append(report.HeldResources, v1alpha1.ResourceName(name))
		}
		byAddress := func(held facts.Holding) bool { return held.Resource == name && a.Root.IsGPU(held.ID) }
		if !report.VMResources()[name] && slices.ContainsFunc(result.held, byAddress) {
			report.HeldVMResources = append(report.HeldVMResources, v1alpha1.ResourceName(name))
		}
	}
	// The controller has these pods replaced, since their containers can never start again.
	if report.StalePods = a.plugins.Stale(result.held).Pods(); len(report.StalePods) > 0 {
		report.Warnings = append(report.Warnings, *findings.New(v1alpha1.ReasonAllocationOutOfDate,
			"These pods keep their GPUs, and have a container that cannot start: %s", text.Some(report.StalePods)))
	}
}

// listed is empty where the kubelet cannot say.
func (a *Agent) listed(ctx context.Context) (assignments []kubelet.Assignment) {
	// Only the first pass knows how the GPUs are connected, so a choice among them waits for that if it can.
	brief, cancel := context.WithTimeout(ctx, resumePatience/2)
	defer cancel()
	if a.awaitOutcome(brief); a.kubelet.Load() != nil {
		assignments, _ = a.kubelet.Load().Listed(ctx)
	}
	return assignments
}

func (a *Agent) offer(result, earlier *outcome) deviceplugin.Offer {
	offer := deviceplugin.Offer{Dir: result.Survey.Kubelet.DevicePluginDir, NoPreStart: result.report.DRA != nil}
	switch {
	case a.state.Spec.Uninstall:
	case result.report.BlockedBy(v1alpha1.ReasonRivalPlugin):
		offer.Stance = deviceplugin.StandingAside
	case result.report.BlockedBy(v1alpha1.ReasonLeftToNVIDIA): // withdrawn, before their plugin registers
	case result.Spec.Provisional:
	// The kubelet fails waiting pods against an empty list, so we register only once there is a real one.
	case earlier.offer.Stance == deviceplugin.Offering, len(result.held.Resources()) > 0,
		slices.ContainsFunc(result.report.GPUs, func(gpu v1alpha1.GPU) bool { return len(gpu.Units(false)) > 0 }):
		offer.Stance, offer.Devices, offer.Held = deviceplugin.Offering, devices(result.Survey, &result.report), result.held.Resources()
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
			device.Place.Bridges = cmp.Or(s.Cards[i].PCI, &host.PCIDevice{}).Bridges
			if probed := s.Cards[i].Probed; probed != nil {
				device.Place.NVLinks, device.Place.SwitchLinks = probed.NVLinks, probed.SwitchLinks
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
	if o.Spec.Uninstall || o.Spec.Provisional || report.StandsAside() || len(report.GPUs) == 0 {
		return dra.Offer{}
	}
	offer := dra.Offer{Active: report.DRA != nil, KubeletDir: o.Survey.Kubelet.RootDir, NodeUID: o.ownerUID}
	for i := range report.GPUs {
		if offer.Active {
			offer.Devices = append(offer.Devices, dra.Devices(&o.Survey.Cards[i], &report.GPUs[i], report.Driver, mpsmode.WhyUnsupported(&o.Plan.Devices[i].Device))...)
		}
	}
	return offer
}

// show tells the kubelet and the API server of the latest pass, and of the faults that have been heard of since.
func (a *Agent) show() {
	a.showing.Lock()
	defer a.showing.Unlock()
	result := a.latest.Load()
	if result == nil {
		return
	}
	report, offer := result.report.DeepCopy(), result.offer
	input := result.Plan.Input
	// Only a pass ends a fault, since the card has to be proved again.
	input.Facts.Faults = maps.Clone(input.Facts.Faults)
	maps.Copy(input.Facts.Faults, a.health.Faults())
	a.gate.Open(result.held, result.heldAt, func(held facts.Holdings) []v1alpha1.Unit {
		input.Facts.Holdings = held
		current := plan.Make(input)
		current.Describe(report)
		return current.Offered()
	})
	a.admitFailedLimits(report)
	if a.health.Describe(report); offer.Stance == deviceplugin.Offering {
		offer.Devices, offer.Occupied = devices(result.Survey, report), *a.occupied.Load()
	}
	a.plugins.Set(offer)
	var complete bool
	report.Registered, complete = a.plugins.Registered()
	if err := a.dra.Set(result.draOffer(report)); err != nil && report.Blocker == nil {
		report.Blocker = findings.New(v1alpha1.ReasonHostSetupFailed, "The GPUs cannot be offered through DRA: %v", err)
	}
	if report.DRA != nil {
		report.DRA.Published = int32(a.dra.Published())
	}
	unregistered := *cmp.Or(a.registration.Load(), new(error))
	if unregistered != nil && report.Blocker == nil {
		report.Blocker = findings.New(v1alpha1.ReasonRegistrationFailed, "The GPUs cannot be offered: %v", unregistered)
	}
	if problem := a.monitor.Problem(); problem != nil {
		report.Warnings = append(report.Warnings, *problem)
	}
	a.shown.Store(report)
	// A pause ends once the kubelet and the ResourceSlices have what was decided during it, or the kubelet is known not to take it.
	endsPause := ""
	if (unregistered != nil || complete && a.kubeletConfirms(result.endsPause, readiness.Registered(report))) && a.dra.UpToDate() {
		endsPause = result.endsPause
	}
	a.link.Publish(result.nodeUID, *report, endsPause)
	signal(a.shownChanged)
}

func (a *Agent) setTimeSlice(ctx context.Context, uuid string, interval int) error {
	latest := a.awaitOutcome(ctx)
	if latest == nil || !latest.deviceOf(uuid).Answered {
		return errors.New("the GPU does not answer")
	}
	smi := latest.Survey.Driver.Program("nvidia-smi")
	if smi == "" {
		return errors.New("a time slice interval needs nvidia-smi, which the node's driver lacks")
	}
	return a.Prober.SetTimeSlice(ctx, latest.deviceOf(uuid).PCIAddress, smi, interval)
}
