package host

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strconv"
	"strings"
)

const (
	pciDevices   = "/sys/bus/pci/devices"
	vendorNVIDIA = "0x10de"
)

// gpuClasses are the VGA and 3D controllers. NVIDIA's audio functions, bridges and NVSwitches have others.
var gpuClasses = []string{"0300", "0302"}

// PCIDevice is a card as the PCI bus shows it, with or without a driver.
type PCIDevice struct {
	Address  string
	DeviceID string
	Class    string
	// NUMANode is nil where the firmware assigns none.
	NUMANode *int32
	// Driver is the kernel driver that holds the card, if any.
	Driver string
	// Bridges leads from the root complex down to the card.
	Bridges []string
}

// GPUs lists the NVIDIA GPUs in address order. A failed read is an error, never an empty list.
func (r Root) GPUs() ([]PCIDevice, error) {
	entries, err := r.ReadDir(pciDevices)
	if errors.Is(err, fs.ErrNotExist) && r.Exists("/sys/bus") && !r.Exists(path.Dir(pciDevices)) {
		return nil, nil // sysfs is there, and this kernel has no PCI bus
	}
	if err != nil {
		return nil, fmt.Errorf("reading the PCI bus: %w", err)
	}
	var gpus []PCIDevice
	for _, entry := range entries {
		gpu, isGPU, err := r.readPCIDevice(entry.Name())
		if err != nil {
			return nil, fmt.Errorf("reading PCI device %s: %w", entry.Name(), err)
		}
		if isGPU {
			gpus = append(gpus, gpu)
		}
	}
	slices.SortFunc(gpus, func(a, b PCIDevice) int { return ComparePCIAddresses(a.Address, b.Address) })
	return gpus, nil
}

// IsGPU reports whether a text is the PCI address of an NVIDIA GPU.
func (r Root) IsGPU(address string) bool {
	if !pciAddress.MatchString(address) {
		return false
	}
	_, isGPU, _ := r.readPCIDevice(address)
	return isGPU
}

// ComparePCIAddresses orders addresses as sysfs spells them, where a domain can outgrow four digits.
func ComparePCIAddresses(a, b string) int {
	return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a, b))
}

func (r Root) readPCIDevice(address string) (gpu PCIDevice, isGPU bool, err error) {
	dir, err := r.Resolve(path.Join(pciDevices, address))
	if err != nil {
		return gpu, false, err
	}
	// A server has hundreds of devices. As a root of its own, the directory is not resolved again for each attribute.
	attributes := Root(path.Join(string(r), dir))
	vendor, err := attributes.ReadFile("vendor")
	if err != nil || strings.TrimSpace(string(vendor)) != vendorNVIDIA {
		return gpu, false, err
	}
	class, err := attributes.ReadFile("class")
	if err != nil {
		return gpu, false, err
	}
	gpu = r.placeOf(dir)
	gpu.Address, gpu.DeviceID, gpu.Class = address, firstHexWord(attributes.Value("device")), firstHexWord(string(class))
	gpu.Driver = r.BoundDriver(address)
	return gpu, slices.Contains(gpuClasses, gpu.Class), nil
}

// placeOf says where the device with this directory in sysfs sits.
func (r Root) placeOf(dir string) PCIDevice {
	device := PCIDevice{Address: path.Base(dir), Bridges: strings.Split(strings.TrimPrefix(path.Dir(dir), "/sys/devices/"), "/")}
	if node, err := strconv.ParseInt(Root(path.Join(string(r), dir)).Value("numa_node"), 10, 32); err == nil && node >= 0 {
		device.NUMANode = new(int32(node))
	}
	return device
}

// SlotLinkWidth returns how many lanes the port above a PCI device has, or zero if there is none to ask.
func (r Root) SlotLinkWidth(address string) int {
	dir, _ := r.Resolve(path.Join(pciDevices, address))
	width, _ := strconv.Atoi(r.Value(path.Join(path.Dir(dir), "max_link_width")))
	return width
}

// firstHexWord turns 0x030200 into 0302.
func firstHexWord(value string) string {
	digits := strings.TrimPrefix(value, "0x")
	return digits[:min(4, len(digits))]
}
