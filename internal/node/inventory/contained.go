package inventory

import (
	"errors"
	"fmt"
	"slices"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/model/driverimage"
	"github.com/gpuwright/gpuwright/internal/model/findings"
	"github.com/gpuwright/gpuwright/internal/node/host"
)

// passedIn returns the cards whose device nodes a node in a container has. The others are the outer host's affair.
func passedIn(root host.Root, bus []host.PCIDevice) []host.PCIDevice {
	return slices.DeleteFunc(slices.Clone(bus), func(device host.PCIDevice) bool {
		minor, err := root.DeviceMinorWithin(device.Address)
		return !errors.Is(err, host.ErrHung) && (err != nil || !root.Exists(fmt.Sprintf("/dev/nvidia%d", minor)))
	})
}

// notPassedIn words what a node in a container lacks. Nothing can be done about it from inside.
func notPassedIn(lack string) *v1alpha1.Finding {
	return findings.New(v1alpha1.ReasonGPUNotPassedIn, "This node is a container, and the GPUs on its PCI bus are the outer host's. %s", lack)
}

// Block records the first thing that keeps every GPU from being offered, in the terms that help most on this host.
func (s *Survey) Block(finding *v1alpha1.Finding) {
	if s.Blocker != nil {
		return
	}
	absent := finding.Reason == v1alpha1.ReasonDriverNotInstalled || finding.Reason == v1alpha1.ReasonDriverNotLoaded
	switch note := driverimage.LastBranchNote(s.GPUs()); {
	case s.InContainer && (absent || finding.Reason == v1alpha1.ReasonDriverIncomplete):
		s.Blocker = notPassedIn(finding.Evidence)
	case absent && note != "":
		s.Blocker = findings.New(finding.Reason, "%s. %s", finding.Evidence, note)
	default:
		s.Blocker = finding
	}
}
