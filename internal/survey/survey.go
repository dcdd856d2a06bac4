// Package survey looks at a host's GPUs, driver and runtime, and changes nothing.
// The agent and `gpuwright inspect` share it, so that they cannot disagree.
package survey

import (
	"context"
	"errors"
	"sync"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/diagnose"
	"github.com/gpuwright/gpuwright/internal/host"
	"github.com/gpuwright/gpuwright/internal/platform"
	"github.com/gpuwright/gpuwright/internal/probe"
	"github.com/gpuwright/gpuwright/internal/text"
)

// maxFact is the API's limit on a short text.
const maxFact = 128

// Prober asks the driver.
type Prober interface {
	Driver(ctx context.Context) (*probe.Driver, error)
	GPU(ctx context.Context, pciAddress string) (*probe.GPU, error)
}

// Card is one GPU with all that is known of it.
type Card struct {
	v1alpha1.GPU
	// PCI is nil for a remembered card that has left the bus.
	PCI *host.PCIDevice
	// Probed is nil when the driver could not be asked.
	Probed *probe.GPU
}

// Survey is one look at a host.
type Survey struct {
	Platform v1alpha1.Platform
	Cards    []Card
	// LoadedDriver is the kernel module's version, and Driver is set if that driver works.
	LoadedDriver string
	Driver       *probe.Driver
	// Runtime is nil, with RuntimeError set, when no runtime has answered.
	Runtime      *platform.Runtime
	RuntimeError error
	Blocker      *v1alpha1.Finding
}

// Start reads the PCI bus and joins it with the cards that were there before.
func Start(root host.Root, remembered []v1alpha1.GPU, rebooted bool) *Survey {
	s := &Survey{
		Platform: v1alpha1.Platform{
			OS:      text.Line(root.OSName(), maxFact),
			Kernel:  text.Line(root.Value("/proc/sys/kernel/osrelease"), maxFact),
			Machine: text.Line(root.Value("/sys/class/dmi/id/product_name"), maxFact),
		},
		LoadedDriver: root.LoadedDriver(),
	}
	bus, err := root.GPUs()
	if err != nil {
		s.Blocker = diagnose.New(v1alpha1.ReasonHostUnreadable, "The agent cannot tell which GPUs the node has: %v", err)
	}
	s.Cards = inventory(bus, remembered, rebooted)
	return s
}

// AskDriver probes the driver and, side by side, each card that has no answer yet.
func (s *Survey) AskDriver(ctx context.Context, prober Prober) {
	if s.Blocker != nil {
		return
	}
	var group sync.WaitGroup
	var driverErr error
	group.Go(func() { s.Driver, driverErr = prober.Driver(ctx) })
	cardErrs := make([]error, len(s.Cards))
	for i := range s.Cards {
		if card := &s.Cards[i]; s.LoadedDriver != "" && card.Problem == nil && card.Probed == nil {
			group.Go(func() { card.Probed, cardErrs[i] = prober.GPU(ctx, card.PCIAddress) })
		}
	}
	group.Wait()

	// When the driver fails, so does every card, and none of them is to blame.
	if driverErr != nil {
		s.Blocker = Explain(driverErr, v1alpha1.ReasonDriverFailed)
		return
	}
	for i := range s.Cards {
		s.Cards[i].learn(cardErrs[i])
	}
}

func (c *Card) learn(err error) {
	if err != nil {
		c.Problem = Explain(err, v1alpha1.ReasonGPUQueryFailed)
	}
	if c.Probed == nil {
		return
	}
	c.GPUIdentity = c.Probed.GPUIdentity
	c.Product = text.Line(c.Product, maxFact)
	if c.Probed.MIGEnabled {
		c.Problem = diagnose.New(v1alpha1.ReasonMIGEnabled, "MIG mode is on, so the card cannot be used whole")
	}
}

// AskRuntime asks the container runtime. One that is away keeps its earlier answer, if there is one.
func (s *Survey) AskRuntime(ctx context.Context, root host.Root, podUID string, earlier *platform.Runtime) {
	if s.Runtime, s.RuntimeError = platform.AskRuntime(ctx, root, podUID); s.RuntimeError != nil {
		s.Runtime = earlier
	}
}

// Explain turns a probe's error into a finding.
func Explain(err error, otherwise v1alpha1.Reason) *v1alpha1.Finding {
	if failure, known := errors.AsType[*probe.Failure](err); known {
		return diagnose.New(failure.Reason, "%s", failure.Evidence)
	}
	return diagnose.New(otherwise, "%v", err)
}
