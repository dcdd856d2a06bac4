// Package driverimage decides where a node's driver comes from, and shapes the pods that bring it: NVIDIA's image, and our own builds.
package driverimage

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
)

// generation is what a range of PCI device IDs asks of the driver.
type generation struct {
	below       uint64
	name        string
	first, last int // branches; 0 sets no limit
	only        v1alpha1.KernelModule
}

var generations = []generation{
	{0x1340, "Kepler or older", 0, 470, v1alpha1.KernelModuleProprietary},
	{0x1e00, "Maxwell, Pascal or Volta", 0, 580, v1alpha1.KernelModuleProprietary},
	{0x2300, "Turing or Ampere", 0, 0, ""},
	{0x2340, "Hopper", 525, 0, ""},
	{0x2380, "Grace Hopper", 535, 0, v1alpha1.KernelModuleOpen},
	{0x2600, "Ampere", 0, 0, ""},
	{0x2900, "Ada", 525, 0, ""},
	{0x10000, "Blackwell or later", 570, 0, v1alpha1.KernelModuleOpen},
}

// card is a GPU that the driver would have to drive.
type card struct {
	generation
	label string
}

func (c card) String() string { return fmt.Sprintf("%s is a %s card", c.label, c.name) }

func (c card) takes(branch int) bool { return branch >= c.first && (c.last == 0 || branch <= c.last) }

func cardsOf(gpus []v1alpha1.GPU) (cards []card) {
	for i := range gpus {
		gpu := &gpus[i]
		id, err := strconv.ParseUint(gpu.PCIDeviceID, 16, 16)
		// Such a card, often an old one for the console, must not choose the driver for the rest.
		if err != nil || gpu.State == v1alpha1.GPUHidden || gpu.Offer.Passthrough != "" || gpu.HasProblem(v1alpha1.ReasonHeldByOtherDriver) {
			continue
		}
		at := slices.IndexFunc(generations, func(g generation) bool { return id < g.below }) // the last takes any ID
		cards = append(cards, card{generations[at], fmt.Sprintf("GPU %d (10de:%04x)", gpu.Index, id)})
	}
	return cards
}

// oldestDropped returns the card whose support ends first. It is blank if current drivers have dropped none.
func oldestDropped(gpus []v1alpha1.GPU) (oldest card) {
	for _, card := range cardsOf(gpus) {
		if card.last != 0 && (oldest.last == 0 || card.last < oldest.last) {
			oldest = card
		}
	}
	return oldest
}

// LastBranchNote says which driver the oldest card needs, if current ones have dropped it.
func LastBranchNote(gpus []v1alpha1.GPU) string {
	oldest := oldestDropped(gpus)
	if oldest.last == 0 {
		return ""
	}
	return fmt.Sprintf("%s: no driver branch after %d supports it, and it needs the proprietary kernel module", oldest, oldest.last)
}

// Branch returns 580 for 580.178.04.
func Branch(version string) int {
	major, _, _ := strings.Cut(version, ".")
	branch, _ := strconv.Atoi(major)
	return branch
}

// firstOpenOnly is the first branch with no proprietary kernel module.
const firstOpenOnly = 615

// fits says why a version cannot drive these cards, or has no such flavor.
func fits(version string, module v1alpha1.KernelModule, cards []card) error {
	branch := Branch(version)
	if at := slices.IndexFunc(cards, func(c card) bool { return !c.takes(branch) }); at >= 0 {
		return fmt.Errorf("%s, which driver branch %d does not support", cards[at], branch)
	}
	if module == v1alpha1.KernelModuleProprietary && branch >= firstOpenOnly {
		return fmt.Errorf("driver branch %d has no proprietary kernel module, which the policy asks for", branch)
	}
	return nil
}

func generationOf(pciDeviceID string) generation {
	cards := cardsOf([]v1alpha1.GPU{{PCIDeviceID: pciDeviceID}})
	return append(cards, card{})[0].generation
}

// OlderThan reports whether current drivers have dropped a card, and still support the other.
func OlderThan(pciDeviceID, other string) bool {
	last := generationOf(pciDeviceID).last
	return last != 0 && last < cmp.Or(generationOf(other).last, math.MaxInt)
}

// NeedsReset reports whether a card has to be reset between two drivers. Without that, an H100 that goes
// from branch 595 to 615 can fail its next MIG change with XID 119.
func NeedsReset(pciDeviceID, from, to string) bool {
	const newFirmware = 615
	return strings.HasSuffix(generationOf(pciDeviceID).name, "Hopper") && from != "" && Branch(from) < newFirmware != (Branch(to) < newFirmware)
}

// FabricOverInfiniBand is true from Blackwell on.
func FabricOverInfiniBand(pciDeviceID string) bool {
	return strings.HasPrefix(generationOf(pciDeviceID).name, "Blackwell")
}

// flavor returns the kernel module that all the cards take, or nothing to leave that to NVIDIA's installer.
func flavor(wanted v1alpha1.KernelModule, cards []card) (v1alpha1.KernelModule, error) {
	why := "the policy asks for"
	for _, card := range cards {
		switch {
		case card.only == "" || card.only == wanted:
		case wanted == "":
			wanted, why = card.only, card.label+" needs"
		default:
			return "", fmt.Errorf("%s and needs the %s kernel module, but %s the %s one", card, card.only, why, wanted)
		}
	}
	return wanted, nil
}
