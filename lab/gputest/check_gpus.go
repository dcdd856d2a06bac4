package gputest

import (
	"context"
	"errors"
	"fmt"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/model/mig"
)

// checkGPUs reports the probe's `gpu`, which describes one card with the others masked.
func checkGPUs(_ context.Context, m *machine) {
	for _, g := range m.cards {
		g.note("PCI device", "10de:%s", g.PCIDeviceID)
		switch {
		case m.survey.Driver == nil:
			g.skips("every check", errors.New("the driver does not work"))
		case g.HasProblem(v1alpha1.ReasonHeldByOtherDriver):
			g.skips("every check", errorOf(g.Problem))
		case g.Probed == nil:
			g.verify("probe", errorOf(g.Problem))
			g.skips("every other check", errors.New("the GPU does not answer"))
		default:
			g.verify("probe", nil)
			g.verify("minor in /proc/driver", checkMinor(g))
			if name := "NVML with the mask"; !g.skips(name, m.whyNoMask()) {
				g.answer(name, map[bool]string{false: "works", true: "fails"}[g.Probed.MaskRejected])
			}
			describeGPU(g)
		}
	}
}

// checkMinor compares the driver's two answers. The mask goes by the one in /proc.
func checkMinor(g *gpu) error {
	minor, err := root.DeviceMinorWithin(g.PCIAddress)
	if err == nil && minor != g.Probed.Minor {
		return fmt.Errorf("it is %d, and NVML says %d", minor, g.Probed.Minor)
	}
	return err
}

func describeGPU(g *gpu) {
	probed := g.Probed
	if g.sameProduct {
		g.note("compared with", "the simulated %s", g.simulatedProduct)
	} else {
		g.note("compared with", "the simulated %s, since this product is not simulated", g.simulatedProduct)
	}
	g.note("modes", "MIG %t (%d devices), exclusive %t, vGPU %t", probed.MIGEnabled, len(probed.MIGDevices), probed.Exclusive, probed.VGPU)
	g.note("NVLinks", "to %d GPUs, and %d to NVSwitches", len(probed.NVLinks), probed.SwitchLinks)
	if probed.Fabric != nil {
		g.note("fabric", "joined %t, in a clique %t %s", probed.Fabric.Joined, probed.Clique != "", probed.Fabric.Error)
	}
	g.answer("device nodes", nodeKinds(probed.Edits)...)
	g.productAnswer("product", probed.Product)
	g.productAnswer("memory", fmt.Sprintf("%d MiB", probed.MemoryMiB))
	g.productAnswer("architecture", fmt.Sprintf("%s, compute capability %s", probed.Architecture, probed.ComputeCapability))
	g.productAnswer("brand", probed.Brand)
	g.productAnswer("power range", fmt.Sprintf("%d to %d W", probed.PowerRange.Least/1000, probed.PowerRange.Most/1000))
	g.productAnswer("MIG capable", fmt.Sprint(probed.MIGCapable))
	if probed.MIGError != "" {
		g.productAnswer("MIG profiles", probed.MIGError)
	} else {
		g.productAnswer("MIG profiles", describeProfiles(probed.MIGProfiles)...)
	}
}

func describeProfiles(profiles mig.Profiles) (described []string) {
	for _, profile := range profiles {
		var starts []int
		for _, placement := range profile.Placements {
			starts = append(starts, placement.Start)
		}
		described = append(described, fmt.Sprintf("%s (ID %d; %d MiB; at most %d; starts %v)", profile.Name, profile.ID, profile.MemoryMiB, profile.Most, starts))
	}
	return described
}
