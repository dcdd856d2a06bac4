package agent

import (
	"context"
	"log/slog"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/agent/deviceplugin"
	"github.com/gpuwright/gpuwright/internal/diagnose"
	"github.com/gpuwright/gpuwright/internal/platform"
	"github.com/gpuwright/gpuwright/internal/survey"
	"github.com/gpuwright/gpuwright/internal/topology"
	"github.com/gpuwright/gpuwright/internal/version"
)

// pass brings the host in line with the spec. It returns nil when it has nothing to say.
func (a *Agent) pass(ctx context.Context) *outcome {
	if node := a.link.Node(); node != nil {
		a.state.follow(node)
	}
	if a.state.NodeUID == "" {
		return nil // without a spec we might offer a card that is to be hidden
	}
	bootID := a.Root.BootID()
	rebooted := a.state.BootID != "" && a.state.BootID != bootID

	s := survey.Start(a.Root, a.state.GPUs, rebooted)
	result := &outcome{survey: s}
	var injection *v1alpha1.Injection
	// A node without GPUs is only read: no probe runs and nothing is written there.
	if len(s.Cards) > 0 && s.Blocker == nil {
		a.examine(ctx, s, rebooted)
		if ctx.Err() != nil {
			return nil // the probes were cut short, which says nothing about the GPUs
		}
		result.injection = s.ChooseInjection(a.Root)
		result.description = s.Describe(result.injection.Method)
		injection = &result.injection.Injection
		if err := a.prepareInjection(result.description, result.injection); err != nil && s.Blocker == nil {
			s.Blocker = diagnose.New(v1alpha1.ReasonHostSetupFailed, "The agent cannot prepare the host: %v", err)
		}
	}
	result.report = s.Report(a.state.Spec.GPUs, injection)
	result.report.Agent = &v1alpha1.Agent{Version: version.Version, BootID: bootID, ObservedGeneration: a.state.Generation}
	result.devices = devices(s, result.report.GPUs)

	if injection != nil {
		a.state.GPUs, a.state.BootID, a.state.Driver = result.report.GPUs, bootID, s.LoadedDriver
		if err := a.state.save(a.Root); err != nil {
			slog.Warn("the state was not saved; a restart will check the GPUs again", "err", err)
		}
	}
	return result
}

// examine fills in the survey: the runtime, the driver, each card, and the CUDA check.
func (a *Agent) examine(ctx context.Context, s *survey.Survey, rebooted bool) {
	var knownRuntime *platform.Runtime
	if earlier := a.latest.Load(); earlier != nil {
		knownRuntime = earlier.survey.Runtime
		a.leaveHiddenCardsAlone(s, earlier.survey)
	}
	s.AskRuntime(ctx, a.Root, a.PodUID, knownRuntime)

	var uvmErr error
	if s.LoadedDriver != "" {
		uvmErr = a.prepareDriver(ctx)
	}
	s.AskDriver(ctx, a.Prober)
	// A mismatch of versions also fails modprobe, and is the better explanation.
	if uvmErr != nil && s.Blocker == nil {
		s.Blocker = survey.Explain(uvmErr, v1alpha1.ReasonHostSetupFailed)
	}
	if s.Blocker == nil {
		a.checkCUDA(ctx, s, rebooted)
	}
}

// leaveHiddenCardsAlone reuses the earlier answers for hidden cards: opening one could disturb its real user.
func (a *Agent) leaveHiddenCardsAlone(s, earlier *survey.Survey) {
	for i := range s.Cards {
		card := &s.Cards[i]
		for _, old := range earlier.Cards {
			if old.PCIAddress == card.PCIAddress && card.Problem == nil && card.HiddenBy(a.state.Spec.GPUs) &&
				earlier.StillTrue(a.Root, []string{old.UUID}) {
				card.Probed = old.Probed
			}
		}
	}
}

// devices lists what the kubelet is told of. A card that never gave its UUID cannot be named.
func devices(s *survey.Survey, gpus []v1alpha1.GPU) []deviceplugin.Device {
	var devices []deviceplugin.Device
	named := map[string]int{}
	for i, gpu := range gpus {
		if gpu.State == v1alpha1.GPUHidden || gpu.UUID == "" {
			continue
		}
		device := deviceplugin.Device{
			GPU:     topology.GPU{ID: gpu.UUID, PCIAddress: gpu.PCIAddress, NUMANode: gpu.NUMANode},
			Healthy: gpu.State == v1alpha1.GPUHealthy,
		}
		if card := s.Cards[i]; card.Probed != nil {
			device.Bridges, device.NVLinks, device.SwitchLinks = card.PCI.Bridges, card.Probed.NVLinks, card.Probed.SwitchLinks
		}
		// A card that was moved to another slot is also remembered, as lost, in its old one.
		if at, twice := named[gpu.UUID]; !twice {
			named[gpu.UUID] = len(devices)
			devices = append(devices, device)
		} else if device.Healthy {
			devices[at] = device
		}
	}
	return devices
}
