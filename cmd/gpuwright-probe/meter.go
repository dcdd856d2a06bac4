//go:build linux && cgo

package main

import (
	"encoding/binary"
	"maps"
	"math"
	"slices"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/gpuwright/gpuwright/internal/node/probe"
)

// meter takes one card's readings.
type meter struct {
	library    *driver
	device     nvml.Device
	pciAddress string
	// constants are the values that are read only once, and fields those that the card is asked for in one call.
	constants map[probe.Field]float64
	fields    []nvmlField
	// profiler is nil where there is no earlier reading to compare with, or the card has no counters.
	profiler *profiler
	values   map[probe.Field]float64
}

// read fails only for a card that is lost or needs a reset. Whatever else a call fails with, its value is left out.
func (m *meter) read() (probe.Reading, error) {
	if m.constants == nil {
		m.readConstants()
	}
	m.values = maps.Clone(m.constants)
	reading := probe.Reading{Values: m.values}
	if m.library.has("nvmlDeviceGetMigMode") {
		readMIGMode(m.device, &reading.Modes)
	}
	reading.PowerLimitMilliwatts = orZero(m.device.GetPowerManagementLimit())
	m.readHealth()
	m.readFields()
	m.readLoad()
	m.readMemory()
	m.readLimits()
	m.readLicense()
	if reading.MIGEnabled {
		reading.Instances = m.readInstances()
	}
	m.profiler.read(m.values)
	reading.Processes = readProcesses(m.library, m.device)

	// This comes last, so that a card that was lost on the way does not pass for one with no values and no links.
	mode, result := m.device.GetComputeMode()
	if result == nvml.ERROR_GPU_IS_LOST || result == nvml.ERROR_RESET_REQUIRED {
		return probe.Reading{}, queryFailure("read the card", result)
	}
	if result == nvml.SUCCESS {
		reading.Exclusive, reading.Prohibited = mode == nvml.COMPUTEMODE_EXCLUSIVE_PROCESS, mode == nvml.COMPUTEMODE_PROHIBITED
	}
	return reading, nil
}

// into returns a function that takes the results of an NVML call.
func into[T int | uint32 | uint64](m *meter, field probe.Field) func(T, nvml.Return) {
	return func(value T, result nvml.Return) {
		if result == nvml.SUCCESS {
			m.values[field] = float64(value)
		}
	}
}

func flagValue(set bool) int {
	if set {
		return 1
	}
	return 0
}

func (m *meter) readConstants() {
	m.values = map[probe.Field]float64{}
	m.constants = m.values
	into[uint32](m, probe.SlowdownCelsius)(m.device.GetTemperatureThreshold(nvml.TEMPERATURE_THRESHOLD_SLOWDOWN))
	into[uint32](m, probe.DefaultPowerLimitMilliwatts)(m.device.GetPowerManagementDefaultLimit())
	// NVML gives the card's own width, also in a narrower slot. A virtual machine does not show the slot.
	if slot := machine.SlotLinkWidth(m.pciAddress); slot > 0 {
		width, result := m.device.GetMaxPcieLinkWidth()
		into[int](m, probe.PCIeFullLinkWidth)(min(width, slot), result)
	}
}

func (m *meter) readHealth() {
	into[uint64](m, probe.CorrectableErrors)(m.device.GetTotalEccErrors(nvml.MEMORY_ERROR_TYPE_CORRECTED, nvml.VOLATILE_ECC))
	into[uint64](m, probe.UncorrectableErrors)(m.device.GetTotalEccErrors(nvml.MEMORY_ERROR_TYPE_UNCORRECTED, nvml.VOLATILE_ECC))
	into[uint64](m, probe.LifetimeCorrectableErrors)(m.device.GetTotalEccErrors(nvml.MEMORY_ERROR_TYPE_CORRECTED, nvml.AGGREGATE_ECC))
	into[uint64](m, probe.LifetimeUncorrectableErrors)(m.device.GetTotalEccErrors(nvml.MEMORY_ERROR_TYPE_UNCORRECTED, nvml.AGGREGATE_ECC))
	into[int](m, probe.PCIeReplays)(m.device.GetPcieReplayCounter())
	pending, result := m.device.GetRetiredPagesPendingStatus()
	into[int](m, probe.RetirementPending)(flagValue(pending == nvml.FEATURE_ENABLED), result)

	up := 0
	for link := range nvml.NVLINK_MAX_LINKS {
		state, result := m.device.GetNvLinkState(link)
		if result == nvml.ERROR_INVALID_ARGUMENT {
			break // past the card's last link
		}
		if result == nvml.SUCCESS {
			up += flagValue(state == nvml.FEATURE_ENABLED)
			m.values[probe.NVLinksUp] = float64(up)
		} else if result != nvml.ERROR_NOT_SUPPORTED {
			delete(m.values, probe.NVLinksUp) // a link that cannot be asked is not known to be down
			break
		}
	}
}

type nvmlField struct {
	id, scope uint32
	field     probe.Field
}

const allLinks = math.MaxUint32

// nvmlFields are asked for in one call, which an older driver answers field by field. Those of one name add up.
var nvmlFields = []nvmlField{
	{nvml.FI_DEV_GET_GPU_RECOVERY_ACTION, 0, probe.RecoveryAction},
	{nvml.FI_DEV_MEMORY_TEMP, 0, probe.MemoryTemperatureCelsius},
	{nvml.FI_DEV_NVLINK_THROUGHPUT_DATA_TX, allLinks, probe.NVLinkKiB},
	{nvml.FI_DEV_NVLINK_THROUGHPUT_DATA_RX, allLinks, probe.NVLinkKiB},
	{nvml.FI_DEV_REMAPPED_COR, 0, probe.CorrectableRemappedRows},
	{nvml.FI_DEV_REMAPPED_UNC, 0, probe.UncorrectableRemappedRows},
	{nvml.FI_DEV_REMAPPED_PENDING, 0, probe.RemapPending},
	{nvml.FI_DEV_REMAPPED_FAILURE, 0, probe.RemapFailed},
}

// linkErrorFields count for each link. The first two are for cards before Blackwell, and the third for the rest.
var linkErrorFields = []uint32{nvml.FI_DEV_NVLINK_ERROR_DL_REPLAY, nvml.FI_DEV_NVLINK_ERROR_DL_RECOVERY, nvml.FI_DEV_NVLINK_COUNT_LINK_RECOVERY_EVENTS}

func (m *meter) readFields() {
	if m.fields == nil {
		m.fields = slices.Clone(nvmlFields)
		for link := range uint32(m.values[probe.NVLinksUp]) {
			for _, id := range linkErrorFields {
				m.fields = append(m.fields, nvmlField{id, link, probe.NVLinkErrors})
			}
		}
	}
	answers := make([]nvml.FieldValue, len(m.fields))
	for i, field := range m.fields {
		answers[i] = nvml.FieldValue{FieldId: field.id, ScopeId: field.scope}
	}
	if m.device.GetFieldValues(answers) != nvml.SUCCESS {
		return
	}
	for i, answer := range answers {
		if nvml.Return(answer.NvmlReturn) == nvml.SUCCESS {
			m.values[m.fields[i].field] += numberIn(answer)
		}
	}
}

func numberIn(answer nvml.FieldValue) float64 {
	union, order := answer.Value[:], binary.NativeEndian
	switch nvml.ValueType(answer.ValueType) {
	case nvml.VALUE_TYPE_DOUBLE:
		return math.Float64frombits(order.Uint64(union))
	case nvml.VALUE_TYPE_UNSIGNED_SHORT:
		return float64(order.Uint16(union))
	case nvml.VALUE_TYPE_UNSIGNED_INT:
		return float64(order.Uint32(union))
	case nvml.VALUE_TYPE_SIGNED_INT:
		return float64(int32(order.Uint32(union)))
	case nvml.VALUE_TYPE_SIGNED_LONG_LONG:
		return float64(int64(order.Uint64(union)))
	}
	return float64(order.Uint64(union))
}

func (m *meter) readLoad() {
	into[uint32](m, probe.SMClockMHz)(m.device.GetClockInfo(nvml.CLOCK_SM))
	into[uint32](m, probe.MemoryClockMHz)(m.device.GetClockInfo(nvml.CLOCK_MEM))
	into[uint32](m, probe.TemperatureCelsius)(m.device.GetTemperature(nvml.TEMPERATURE_GPU))
	into[uint32](m, probe.PowerMilliwatts)(m.device.GetPowerUsage())
	into[uint64](m, probe.EnergyMillijoules)(m.device.GetTotalEnergyConsumption())
	rates, result := m.device.GetUtilizationRates()
	into[uint32](m, probe.UtilizationPercent)(rates.Gpu, result)
	into[uint32](m, probe.MemoryCopyPercent)(rates.Memory, result)
	encoder, _, result := m.device.GetEncoderUtilization()
	into[uint32](m, probe.EncoderPercent)(encoder, result)
	decoder, _, result := m.device.GetDecoderUtilization()
	into[uint32](m, probe.DecoderPercent)(decoder, result)
}

func (m *meter) readMemory() {
	if m.library.has("nvmlDeviceGetMemoryInfo_v2") {
		memory, result := m.device.GetMemoryInfo_v2()
		into[uint64](m, probe.MemoryFreeBytes)(memory.Free, result)
		into[uint64](m, probe.MemoryUsedBytes)(memory.Used, result)
		into[uint64](m, probe.MemoryReservedBytes)(memory.Reserved, result)
		into[uint64](m, probe.MemoryTotalBytes)(memory.Total, result)
		return
	}
	memory, result := m.device.GetMemoryInfo()
	into[uint64](m, probe.MemoryFreeBytes)(memory.Free, result)
	into[uint64](m, probe.MemoryUsedBytes)(memory.Used, result)
	into[uint64](m, probe.MemoryTotalBytes)(memory.Total, result)
}

// readLimits reads what can hold a card back.
func (m *meter) readLimits() {
	into[uint32](m, probe.EnforcedPowerLimitMilliwatts)(m.device.GetEnforcedPowerLimit())
	into[uint32](m, probe.FanPercent)(m.device.GetFanSpeed())
	into[int](m, probe.PCIeLinkWidth)(m.device.GetCurrPcieLinkWidth())
	into[int](m, probe.PCIeLinkGeneration)(m.device.GetCurrPcieLinkGeneration())
	// Branch 535 renamed this call, and marked the old name for removal.
	if m.library.has("nvmlDeviceGetCurrentClocksEventReasons") {
		into[uint64](m, probe.ThrottleReasons)(m.device.GetCurrentClocksEventReasons())
	} else {
		into[uint64](m, probe.ThrottleReasons)(m.device.GetCurrentClocksThrottleReasons())
	}
}

func (m *meter) readInstances() (instances []probe.Instance) {
	most, _ := m.device.GetMaxMigDeviceCount()
	for i := range most {
		device, result := m.device.GetMigDeviceHandleByIndex(i)
		if result != nvml.SUCCESS {
			continue
		}
		id, idResult := device.GetGpuInstanceId()
		uuid, uuidResult := device.GetUUID()
		if idResult != nvml.SUCCESS || uuidResult != nvml.SUCCESS {
			continue
		}
		if at := slices.IndexFunc(instances, func(known probe.Instance) bool { return known.ID == id }); at >= 0 {
			instances[at].UUIDs = append(instances[at].UUIDs, uuid)
			continue
		}
		part := meter{library: m.library, device: device, values: map[probe.Field]float64{}}
		part.readMemory()
		m.profiler.ofInstance(m.device, id).read(part.values)
		instances = append(instances, probe.Instance{ID: id, UUIDs: []string{uuid}, Values: part.values})
	}
	return instances
}

func (m *meter) readLicense() {
	features, result := m.device.GetGridLicensableFeatures()
	licensed := slices.ContainsFunc(features.GridLicensableFeatures[:min(int(features.LicensableFeaturesCount), len(features.GridLicensableFeatures))],
		func(feature nvml.GridLicensableFeature) bool { return feature.FeatureState != 0 })
	into[int](m, probe.VGPULicensed)(flagValue(licensed), result)
}
