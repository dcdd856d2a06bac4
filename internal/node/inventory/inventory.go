package inventory

import (
	"slices"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/model/findings"
	"github.com/gpuwright/gpuwright/internal/node/host"
)

// inventory numbers the cards in address order. A card that has gone keeps its place, so that a rule
// for index 3 never slides onto another card.
func inventory(bus []host.PCIDevice, remembered []v1alpha1.GPU, rebooted bool) []Card {
	var cards []Card
	for i := range bus {
		device := &bus[i]
		card := Card{PCI: device, GPU: v1alpha1.GPU{
			PCIAddress: device.Address, PCIDeviceID: device.DeviceID, PCIClass: device.Class, NUMANode: device.NUMANode,
		}}
		if device.Driver != "" && device.Driver != "nvidia" {
			card.Problem = findings.New(v1alpha1.ReasonHeldByOtherDriver, "The kernel driver %s holds the card", device.Driver)
		}
		cards = append(cards, card)
	}
	// A virtual machine can come back with the same number of cards at other addresses.
	moved := rebooted && len(bus) >= len(remembered)
	for _, gpu := range remembered {
		at := slices.IndexFunc(cards, func(card Card) bool { return card.PCIAddress == gpu.PCIAddress })
		switch {
		case at >= 0 && cards[at].PCIDeviceID == gpu.PCIDeviceID:
			cards[at].GPUIdentity = gpu.GPUIdentity
		case at < 0 && !moved:
			gpu.CUDACheck = ""
			gpu.Problem = findings.New(v1alpha1.ReasonGPULost, "The card is no longer on the PCI bus")
			cards = append(cards, Card{GPU: gpu})
		}
	}
	slices.SortFunc(cards, func(a, b Card) int { return host.ComparePCIAddresses(a.PCIAddress, b.PCIAddress) })
	for i := range cards {
		cards[i].Index = int32(i)
	}
	return cards
}

// withoutPCI recognizes the machines that have an NVIDIA GPU and no PCI device for it.
func withoutPCI(root host.Root) *v1alpha1.Finding {
	const words = "The node %s, whose GPU gpuwright does not support; use NVIDIA's device plugin there"
	switch {
	case root.Exists("/etc/nv_tegra_release"):
		return findings.New(v1alpha1.ReasonPlatformNotSupported, words, "is a Jetson")
	case root.Exists("/dev/dxg") && root.Exists("/usr/lib/wsl/lib/libcuda.so.1"):
		return findings.New(v1alpha1.ReasonPlatformNotSupported, words, "runs under WSL2")
	}
	return nil
}
