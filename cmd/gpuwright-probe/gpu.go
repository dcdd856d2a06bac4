//go:build linux && cgo

package main

import (
	"errors"
	"fmt"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
	"github.com/google/uuid"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/node/probe"
)

// describeGPUAlone asks with the other cards out of NVML's reach, as they are in a container.
// NVML attaches every card that it can open, and so would hang with any one of them.
func (f finder) describeGPUAlone(pciAddress string, mounts *privateMounts) (*probe.GPU, error) {
	mounts.maskOtherGPUs(machine, pciAddress)
	gpu, err := f.describeGPU(pciAddress)
	if failure, known := errors.AsType[*probe.Failure](err); err == nil || known && failure.Reason == v1alpha1.ReasonGPULost {
		return gpu, err
	}
	// The masks must never be what condemns a card.
	if !mounts.unmask() {
		return nil, err
	}
	if gpu, err = f.describeGPU(pciAddress); err == nil {
		gpu.MaskRejected = true
	}
	return gpu, err
}

// withCard has a card open for as long as use runs.
func (f finder) withCard(pciAddress string, use func(*driver, nvml.Device) error) error {
	library, err := f.openNVML(0)
	if err != nil {
		return err
	}
	defer func() { _ = library.Shutdown() }()
	device, result := library.DeviceGetHandleByPciBusId(pciAddress)
	if result != nvml.SUCCESS {
		return queryFailure("open the card", result)
	}
	return use(library, device)
}

func (f finder) describeGPU(pciAddress string) (gpu *probe.GPU, err error) {
	err = f.withCard(pciAddress, func(library *driver, device nvml.Device) (err error) {
		gpu, err = f.describeOpenGPU(library, device, pciAddress)
		return err
	})
	return gpu, err
}

func (f finder) describeOpenGPU(library *driver, device nvml.Device, pciAddress string) (gpu *probe.GPU, err error) {
	var result nvml.Return
	gpu = &probe.GPU{}
	if gpu.UUID, result = device.GetUUID(); result != nvml.SUCCESS {
		return nil, queryFailure("read the UUID", result)
	}
	if gpu.Minor, result = device.GetMinorNumber(); result != nvml.SUCCESS {
		return nil, queryFailure("read the device minor", result)
	}

	if f.Persist {
		_ = device.SetPersistenceMode(nvml.FEATURE_ENABLED) // without it the card works, and is slower to open
	}
	readIdentity(device, library.has, gpu)
	readMemory(library, device, gpu)
	readLinks(device, library.has, gpu)
	gpu.InUse = len(orZero(device.GetComputeRunningProcesses())) > 0
	if gpu.Reading, err = (&meter{library: library, device: device, pciAddress: pciAddress}).read(); err != nil {
		return nil, err
	}

	generator, err := library.editsGenerator()
	if err != nil {
		return nil, err
	}
	specs, err := generator.GetDeviceSpecsByID(gpu.UUID)
	if err != nil {
		return nil, fmt.Errorf("listing the card's device nodes: %w", err)
	}
	if len(specs) == 0 || len(specs[0].ContainerEdits.DeviceNodes) == 0 {
		return nil, fmt.Errorf("the host has no /dev/nvidia%d", gpu.Minor)
	}
	gpu.Edits = specs[0].ContainerEdits
	readKind(library, device, gpu)
	// The card itself is known to work, and most have no use for MIG.
	if err := describeMIG(library, device, generator, gpu); err != nil {
		gpu.MIGDevices, gpu.MIGEdits, gpu.MIGError = nil, nil, err.Error()
	}
	return gpu, nil
}

func queryFailure(what string, result nvml.Return) error {
	reason := v1alpha1.ReasonGPUQueryFailed
	switch result {
	case nvml.ERROR_GPU_IS_LOST:
		reason = v1alpha1.ReasonGPULost
	case nvml.ERROR_RESET_REQUIRED:
		reason = v1alpha1.ReasonRecoveryRequired
	}
	return probe.Fail(reason, "NVML could not %s: %v", what, result)
}

// orZero takes the results of an NVML call, and drops the value of one that has failed.
func orZero[T any](value T, result nvml.Return) (zero T) {
	if result != nvml.SUCCESS {
		return zero
	}
	return value
}

// readIdentity leaves out whatever the card cannot report.
func readIdentity(device nvml.Device, has func(string) bool, gpu *probe.GPU) {
	gpu.Product = orZero(device.GetName())
	gpu.Serial = orZero(device.GetSerial())
	gpu.VBIOS = orZero(device.GetVbiosVersion())
	gpu.MemoryMiB = int64(orZero(device.GetMemoryInfo()).Total >> 20)
	if major, minor, result := device.GetCudaComputeCapability(); result == nvml.SUCCESS {
		gpu.ComputeCapability = fmt.Sprintf("%d.%d", major, minor)
	}
	gpu.VGPU = orZero(device.GetVirtualizationMode()) == nvml.GPU_VIRTUALIZATION_MODE_VGPU
	if has("nvmlDeviceGetMigMode") {
		_, _, result := device.GetMigMode()
		gpu.MIGCapable = result == nvml.SUCCESS
	}
	if has("nvmlDeviceGetGpuFabricInfo") {
		fabric, result := device.GetGpuFabricInfo()
		if result == nvml.SUCCESS && fabric.State != nvml.GPU_FABRIC_STATE_NOT_SUPPORTED {
			status, completed := nvml.Return(fabric.Status), fabric.State == nvml.GPU_FABRIC_STATE_COMPLETED
			if gpu.Fabric = (&probe.Fabric{Joined: completed && status == nvml.SUCCESS}); completed && status != nvml.SUCCESS {
				gpu.Fabric.Error = status.Error()
			}
		}
		cluster := uuid.UUID(fabric.ClusterUuid)
		// NVSwitches inside one machine complete with a cluster UUID of zero; that is no clique.
		if gpu.Fabric != nil && gpu.Fabric.Joined && cluster != uuid.Nil {
			gpu.Clique = fmt.Sprintf("%s.%d", cluster, fabric.CliqueId)
		}
	}
}

// readKind reads what DRA's attributes and a policy's power limit need.
func readKind(library *driver, device nvml.Device, gpu *probe.GPU) {
	if least, most, result := device.GetPowerManagementLimitConstraints(); result == nvml.SUCCESS {
		gpu.PowerRange = v1alpha1.PowerRange{Least: least, Most: most}
	}
	if card, err := library.nvlib().NewDevice(device); err == nil {
		gpu.Brand, _ = card.GetBrandAsString()
		gpu.Architecture, _ = card.GetArchitectureAsString()
		gpu.AddressingMode, _ = card.GetAddressingModeAsString()
	}
}

// readLinks asks only this card. Questions about a pair would fail or hang with the other card.
func readLinks(device nvml.Device, has func(string) bool, gpu *probe.GPU) {
	gpu.NVLinks = map[string]int{}
	for link := range nvml.NVLINK_MAX_LINKS {
		if state, result := device.GetNvLinkState(link); result != nvml.SUCCESS || state != nvml.FEATURE_ENABLED {
			continue
		}
		if has("nvmlDeviceGetNvLinkRemoteDeviceType") {
			if kind, result := device.GetNvLinkRemoteDeviceType(link); result == nvml.SUCCESS && kind == nvml.NVLINK_DEVICE_TYPE_SWITCH {
				gpu.SwitchLinks++
				continue
			}
		}
		if remote, result := device.GetNvLinkRemotePciInfo(link); result == nvml.SUCCESS {
			gpu.NVLinks[fmt.Sprintf("%04x:%02x:%02x.0", remote.Domain, remote.Bus, remote.Device)]++
		}
	}
}
