package inventory

import (
	"maps"
	"path"
	"slices"

	cdi "tags.cncf.io/container-device-interface/specs-go"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/node/cri"
	"github.com/gpuwright/gpuwright/internal/node/host"
	"github.com/gpuwright/gpuwright/internal/node/inject"
	"github.com/gpuwright/gpuwright/internal/node/probe"
)

// hookDirs are tried in turn, since hardened hosts mount /var, and often /run, noexec.
var hookDirs = []string{host.StateDir + "/bin", "/opt/gpuwright/bin", "/run/gpuwright/bin", "/etc/gpuwright/bin"}

// consumerBrands are missing from the list of brands that a CUDA forward-compatibility package carries.
var consumerBrands = []string{"GeForce", "GeForceRTX", "Titan", "TitanRTX", "NVS", "Grid"}

// Injection is the choice of method for a host.
type Injection struct {
	v1alpha1.Injection
	// HookPath and SpecPath are set for CDI.
	HookPath string `json:"hookPath,omitempty"`
	SpecPath string `json:"specPath,omitempty"`
}

// PlainMounts is the method that needs nothing of the runtime or the host.
func PlainMounts(why string) Injection {
	return Injection{Injection: v1alpha1.Injection{Method: v1alpha1.InjectionMounts, Why: why, Limitations: inject.PlainLimitations}}
}

// ChooseInjection takes CDI only when all that it needs is known to be there, for a runtime without it
// starts the container with no GPU and no error.
func (s *Survey) ChooseInjection(root host.Root) Injection {
	if s.overrides.Injection == v1alpha1.InjectionMounts {
		return PlainMounts("a GPUPolicy asks for it")
	}
	if s.Runtime == nil {
		return PlainMounts("the container runtime could not be asked about CDI")
	}
	if s.Runtime.CDIDir == "" {
		return PlainMounts(s.Runtime.CDINote)
	}
	if !root.CanHoldFiles(s.Runtime.CDIDir) {
		return PlainMounts(s.Runtime.CDINote + ", but its directory for specs is read-only")
	}
	if !root.HasProgram("ldconfig") {
		return PlainMounts(s.Runtime.CDINote + ", but the host has no ldconfig for the hook to run")
	}
	for _, dir := range hookDirs {
		if root.CanHoldPrograms(dir) {
			return Injection{
				Injection: v1alpha1.Injection{Method: v1alpha1.InjectionCDI, Why: s.Runtime.CDINote},
				HookPath:  path.Join(dir, probe.HookName),
				SpecPath:  path.Join(s.Runtime.CDIDir, inject.SpecName),
			}
		}
	}
	return PlainMounts(s.Runtime.CDINote + ", but the host has no writable, executable place for the hook")
}

// Describe returns what containers need, or nil without a working driver.
// Hidden cards are included, for the pods that had them before.
func (s *Survey) Describe(method v1alpha1.InjectionMethod) *inject.Description {
	if s.Driver == nil {
		return nil
	}
	description := &inject.Description{Method: method, Driver: s.Driver, GPUs: map[string]cdi.ContainerEdits{}}
	// CRI-O refuses a privileged container any other node under a path that the host has too.
	description.HostNodesOnly = s.Runtime != nil && s.Runtime.Name == cri.CRIO
	for _, card := range s.Cards {
		if card.Probed != nil {
			description.NoForwardCompatibility = description.NoForwardCompatibility || slices.Contains(consumerBrands, card.Probed.Brand)
			description.GPUs[card.UUID] = card.Probed.Edits
			maps.Copy(description.GPUs, card.Probed.MIGEdits)
			for i := range card.MIGDevices {
				description.GPUs[card.PartitionOf(&card.MIGDevices[i]).ID()] = card.Probed.MIGEdits[card.MIGDevices[i].UUID]
			}
		}
	}
	return description
}
