// Package hardware describes the simulated machines: GPU models and where the
// cards sit on the PCI bus. It holds facts only; package driver holds behavior.
package hardware

import "github.com/gpuwright/gpuwright/lab/gpusim/mig"

// MiB is the number of bytes in a mebibyte.
const MiB = 1 << 20

// Interconnect says how the GPUs of one model reach each other besides PCIe.
type Interconnect int

// The interconnects.
const (
	PCIeOnly Interconnect = iota
	NVLinkBridge
	NVSwitch
)

// Model holds what all cards of one product have in common.
type Model struct {
	Name        string
	MachineName string // DMI product name of a server that carries these cards
	DeviceID    uint16
	SubsystemID uint16
	VBIOS       string

	Architecture               int // an NVML_DEVICE_ARCH_* value
	ComputeMajor, ComputeMinor int
	MIGCapable                 bool
	Interconnect               Interconnect
	NVLinks                    int
	// FabricOverInfiniBand is true where the NVSwitches are not on the PCI bus, and are managed through a network card.
	FabricOverInfiniBand bool

	MemoryBytes   uint64
	ReservedBytes uint64 // kept by the driver and firmware
	ContextBytes  uint64 // the cost of an empty CUDA context

	Idle  Idle
	Power PowerLimits
	// MIG is nil where partitions are not simulated, even if the card is MIGCapable.
	MIG *mig.Card
}

// The values of Architecture at which the driver's needs or the card's features change.
const (
	kepler    = 2
	volta     = 5
	turing    = 6
	ampere    = 7
	hopper    = 9
	blackwell = 10
)

// NeedsFirmware reports whether the card has a GSP.
func (m Model) NeedsFirmware() bool { return m.Architecture >= turing }

// Takes reports whether a kernel module of this version and flavor, open or proprietary, drives the card.
func (m Model) Takes(version, flavor string) bool {
	switch {
	case m.Architecture == kepler:
		return version < "471" && flavor == "proprietary"
	case m.Architecture >= blackwell:
		return version >= "570" && flavor == "open"
	}
	return true
}

var models = map[string]Model{
	"K80": {
		Name: "Tesla K80", MachineName: "Lab Server K", DeviceID: 0x102d, SubsystemID: 0x106c, VBIOS: "80.21.1F.00.02",
		Architecture: 2, ComputeMajor: 3, ComputeMinor: 7,
		MemoryBytes: 11520 * MiB, ReservedBytes: 79 * MiB, ContextBytes: 58 * MiB,
		Idle:  Idle{Watts: 27, Celsius: 33, SMMHz: 324, MemoryMHz: 324},
		Power: PowerLimits{Min: 100, Default: 149, Max: 175},
	},
	"T4": {
		Name: "Tesla T4", MachineName: "Lab Server T", DeviceID: 0x1eb8, SubsystemID: 0x12a2, VBIOS: "90.04.96.00.02",
		Architecture: 6, ComputeMajor: 7, ComputeMinor: 5,
		MemoryBytes: 15360 * MiB, ReservedBytes: 447 * MiB, ContextBytes: 102 * MiB,
		Idle:  Idle{Watts: 10, Celsius: 31, SMMHz: 300, MemoryMHz: 405},
		Power: PowerLimits{Min: 60, Default: 70, Max: 70},
	},
	"L4": {
		Name: "NVIDIA L4", MachineName: "Lab Server L", DeviceID: 0x27b8, SubsystemID: 0x16ca, VBIOS: "95.04.29.00.07",
		Architecture: 8, ComputeMajor: 8, ComputeMinor: 9,
		MemoryBytes: 23034 * MiB, ReservedBytes: 470 * MiB, ContextBytes: 184 * MiB,
		Idle:  Idle{Watts: 12, Celsius: 35, SMMHz: 210, MemoryMHz: 405},
		Power: PowerLimits{Min: 40, Default: 72, Max: 72},
	},
	"A30": {
		Name: "NVIDIA A30", MachineName: "Lab Server A", DeviceID: 0x20b7, SubsystemID: 0x1532, VBIOS: "92.00.66.00.04",
		Architecture: 7, ComputeMajor: 8, ComputeMinor: 0, MIGCapable: true, Interconnect: NVLinkBridge, NVLinks: 4,
		MemoryBytes: 24576 * MiB, ReservedBytes: 412 * MiB, ContextBytes: 228 * MiB,
		Idle:  Idle{Watts: 28, Celsius: 30, MemoryCelsius: 31, SMMHz: 210, MemoryMHz: 1215},
		Power: PowerLimits{Min: 100, Default: 165, Max: 165}, MIG: mig.A30,
	},
	"A100": {
		Name: "NVIDIA A100 80GB PCIe", MachineName: "Lab Server A", DeviceID: 0x20b5, SubsystemID: 0x1533, VBIOS: "92.00.A0.00.05",
		Architecture: 7, ComputeMajor: 8, ComputeMinor: 0, MIGCapable: true, Interconnect: NVLinkBridge, NVLinks: 12,
		MemoryBytes: 81920 * MiB, ReservedBytes: 767 * MiB, ContextBytes: 416 * MiB,
		Idle:  Idle{Watts: 43, Celsius: 32, MemoryCelsius: 38, SMMHz: 210, MemoryMHz: 1512},
		Power: PowerLimits{Min: 150, Default: 300, Max: 300}, MIG: mig.A100,
	},
	"H100": {
		Name: "NVIDIA H100 80GB HBM3", MachineName: "Lab Server H", DeviceID: 0x2330, SubsystemID: 0x16c1, VBIOS: "96.00.99.00.01",
		Architecture: 9, ComputeMajor: 9, ComputeMinor: 0, MIGCapable: true, Interconnect: NVSwitch, NVLinks: 18,
		MemoryBytes: 81559 * MiB, ReservedBytes: 480 * MiB, ContextBytes: 527 * MiB,
		Idle:  Idle{Watts: 70, Celsius: 30, MemoryCelsius: 37, SMMHz: 345, MemoryMHz: 2619},
		Power: PowerLimits{Min: 200, Default: 700, Max: 700}, MIG: mig.H100,
	},
	"B200": {
		Name: "NVIDIA B200", MachineName: "Lab Server B", DeviceID: 0x2901, SubsystemID: 0x1999, VBIOS: "97.00.88.00.0F",
		Architecture: 10, ComputeMajor: 10, ComputeMinor: 0, MIGCapable: true, Interconnect: NVSwitch, NVLinks: 18, FabricOverInfiniBand: true,
		MemoryBytes: 183359 * MiB, ReservedBytes: 728 * MiB, ContextBytes: 612 * MiB,
		Idle:  Idle{Watts: 140, Celsius: 31, MemoryCelsius: 33, SMMHz: 120, MemoryMHz: 3996},
		Power: PowerLimits{Min: 200, Default: 1000, Max: 1000},
	},
}
