package agent

import (
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/agent/publish/deviceplugin"
	"github.com/gpuwright/gpuwright/internal/node/inventory"
)

const (
	// resumePatience is how long a resumed offer stands without a first pass. An allocation cannot wait much longer.
	resumePatience = 2 * time.Second
	// registrationLead is how long the probes, two processes for each GPU, leave the processors to the plugin's registration.
	registrationLead = 100 * time.Millisecond
)

// resumeOffer gives the kubelet, before the runtime or the driver is asked, the GPUs that the agent before us has proved in this boot.
// The kubelet fails every GPU pod that comes while it has no plugin, whereas an allocation can wait for the first pass.
func (a *Agent) resumeOffer(ctx context.Context, s *inventory.Survey) {
	saved := a.resumable
	if saved == nil || saved.BootID != a.Root.BootID() || saved.Driver != s.LoadedDriver ||
		saved.Spec.Provisional || saved.Spec.Allocation == v1alpha1.AllocationDRA || mayTakeDevices(&saved.Spec, &a.state.Spec) {
		return
	}
	if s.Blocker != nil || saved.OtherPlugin != nil || a.state.Spec.Handover.Step != "" || s.Kubelet.OtherPlugin(ctx, nil) != nil {
		return
	}
	sameCards := slices.EqualFunc(saved.GPUs, s.Cards, func(gpu v1alpha1.GPU, card inventory.Card) bool { return gpu.UUID == card.UUID })
	if accepted := a.settings.Records.Accepted; !sameCards || accepted == nil || accepted.DRA {
		return
	}
	report, faults := &v1alpha1.Report{GPUs: slices.Clone(saved.GPUs)}, a.health.Faults()
	for i := range report.GPUs {
		gpu := &report.GPUs[i]
		_, faulty := faults[gpu.Key()]
		usable := s.Cards[i].Problem == nil
		if gpu.Offer.Passthrough != "" {
			usable = a.Root.OnVFIO(gpu.PCIAddress)
		}
		if gpu.State == v1alpha1.GPUHealthy && (faulty || !usable) {
			gpu.State = v1alpha1.GPUUnhealthy
		}
	}
	if report.Count(v1alpha1.GPUHealthy) == 0 {
		return
	}
	offer := deviceplugin.Offer{Stance: deviceplugin.Offering, Dir: s.Kubelet.DevicePluginDir, Devices: devices(s, report)}
	a.showing.Lock()
	a.plugins.Set(offer)
	a.confirming.record(report.Offered())
	a.showing.Unlock()
	time.AfterFunc(resumePatience, func() { a.suspendResumedOffer(ctx, offer) })
	_ = wait.PollUntilContextTimeout(ctx, registrationLead/20, registrationLead, false, func(context.Context) (bool, error) { return a.registration.Load() != nil, nil })
}

// suspendResumedOffer has the queue wait for a slow first pass, and not run into it. The scheduler may know of the offer by now, so that takes a pause.
func (a *Agent) suspendResumedOffer(ctx context.Context, offer deviceplugin.Offer) {
	needed := func() bool { return ctx.Err() == nil && a.latest.Load() == nil && !a.exiting.Load() }
	if !a.link.status().Paused() {
		a.pause(ctx, needed)
	}
	a.showing.Lock()
	defer a.showing.Unlock()
	if needed() {
		offer.Devices = slices.Clone(offer.Devices)
		for i := range offer.Devices {
			offer.Devices[i].Healthy = false
		}
		a.plugins.Set(offer)
	}
}

// awaitOutcome returns the latest pass's outcome, and waits if there has been none. It is nil if ctx ends first.
func (a *Agent) awaitOutcome(ctx context.Context) *outcome {
	select {
	case <-a.published:
	case <-ctx.Done():
	}
	return a.latest.Load()
}
