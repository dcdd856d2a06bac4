package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/gpuwright/gpuwright/internal/node/probe"
)

// Names chooses among dcgm-exporter's names, most of which changed in its release 4.9.0.
type Names string

// The choices. No choice is both.
const (
	BothNames Names = "both"
	OldNames  Names = "old"
	NewNames  Names = "new"
)

const (
	gauge   = prometheus.GaugeValue
	counter = prometheus.CounterValue
	mib     = 1 << 20
)

// These are not among a reading's values.
const (
	lastXID              probe.Field = "lastXID"
	nvlinkBytesPerSecond probe.Field = "nvlinkBytesPerSecond"
	powerLimitMilliwatts probe.Field = "powerLimitMilliwatts"
)

// spelling is a name after DCGM_FI_, and its unit: the number of NVML's units in one of it.
type spelling struct {
	name, unit string
	divisor    float64
}

// dcgmField has no later spelling if it has kept its name, or is one of the optional ones.
type dcgmField struct {
	field        probe.Field
	kind         prometheus.ValueType
	help         string
	first, later spelling
}

var dcgmFields = []dcgmField{
	{probe.SMClockMHz, gauge, "SM clock", spelling{"DEV_SM_CLOCK", "MHz", 1}, spelling{"DEV_SM_CLOCK_HERTZ", "Hz", 1e-6}},
	{probe.MemoryClockMHz, gauge, "Memory clock", spelling{"DEV_MEM_CLOCK", "MHz", 1}, spelling{"DEV_MEMORY_CLOCK_HERTZ", "Hz", 1e-6}},
	{probe.TemperatureCelsius, gauge, "GPU temperature", spelling{"DEV_GPU_TEMP", "°C", 1}, spelling{"DEV_GPU_TEMP_CELSIUS", "°C", 1}},
	{probe.MemoryTemperatureCelsius, gauge, "Memory temperature", spelling{"DEV_MEMORY_TEMP", "°C", 1}, spelling{"DEV_MEMORY_TEMP_CELSIUS", "°C", 1}},
	{probe.PowerMilliwatts, gauge, "Power draw", spelling{"DEV_POWER_USAGE", "W", 1000}, spelling{"DEV_BOARD_POWER_WATTS", "W", 1000}},
	{probe.EnergyMillijoules, counter, "Energy used since the driver was loaded", spelling{"DEV_TOTAL_ENERGY_CONSUMPTION", "mJ", 1}, spelling{"DEV_GPU_ENERGY_JOULES_TOTAL", "J", 1000}},
	{probe.PCIeReplays, counter, "PCIe retries", spelling{"DEV_PCIE_REPLAY_COUNTER", "count", 1}, spelling{"DEV_PCIE_REPLAY_TOTAL", "count", 1}},
	{probe.UtilizationPercent, gauge, "Time with a kernel running", spelling{"DEV_GPU_UTIL", "percent", 1}, spelling{"DEV_GPU_UTIL_RATIO", "ratio", 100}},
	{probe.MemoryCopyPercent, gauge, "Time with memory being read or written", spelling{"DEV_MEM_COPY_UTIL", "percent", 1}, spelling{"DEV_MEMORY_UTIL_RATIO", "ratio", 100}},
	{probe.EncoderPercent, gauge, "Encoder utilization", spelling{"DEV_ENC_UTIL", "percent", 1}, spelling{"DEV_ENC_UTIL_RATIO", "ratio", 100}},
	{probe.DecoderPercent, gauge, "Decoder utilization", spelling{"DEV_DEC_UTIL", "percent", 1}, spelling{"DEV_DEC_UTIL_RATIO", "ratio", 100}},
	{probe.MemoryFreeBytes, gauge, "Free memory", spelling{"DEV_FB_FREE", "MiB", mib}, spelling{"DEV_FB_FREE_BYTES", "bytes", 1}},
	{probe.MemoryUsedBytes, gauge, "Used memory", spelling{"DEV_FB_USED", "MiB", mib}, spelling{"DEV_FB_USED_BYTES", "bytes", 1}},
	{probe.MemoryReservedBytes, gauge, "Memory that the driver keeps", spelling{"DEV_FB_RESERVED", "MiB", mib}, spelling{"DEV_FB_RESERVED_BYTES", "bytes", 1}},
	{probe.MemoryTotalBytes, gauge, "All memory", spelling{"DEV_FB_TOTAL", "MiB", mib}, spelling{"DEV_FB_CAPACITY_BYTES", "bytes", 1}},
	{nvlinkBytesPerSecond, gauge, "Data sent and received over all NVLinks", spelling{"DEV_NVLINK_BANDWIDTH_TOTAL", "MB/s", 1e6}, spelling{"DEV_NVLINK_THROUGHPUT_BYTES_PER_SECOND", "bytes/s", 1}},
	{lastXID, gauge, "The last XID, or 0 if there has been none", spelling{"DEV_XID_ERRORS", "code", 1}, spelling{"DEV_XID_ERROR", "code", 1}},
	{probe.CorrectableRemappedRows, counter, "Rows remapped for correctable errors", spelling{"DEV_CORRECTABLE_REMAPPED_ROWS", "count", 1}, spelling{"DEV_ROW_REMAP_CORRECTABLE_TOTAL", "count", 1}},
	{probe.UncorrectableRemappedRows, counter, "Rows remapped for uncorrectable errors", spelling{"DEV_UNCORRECTABLE_REMAPPED_ROWS", "count", 1}, spelling{"DEV_ROW_REMAP_UNCORRECTABLE_TOTAL", "count", 1}},
	{probe.RemapFailed, gauge, "A row could not be remapped", spelling{"DEV_ROW_REMAP_FAILURE", "0 or 1", 1}, spelling{"DEV_ROW_REMAP_FAILED", "0 or 1", 1}},
	{probe.GraphicsActivePercent, gauge, "Time with the graphics or compute engine active", spelling{"PROF_GR_ENGINE_ACTIVE", "ratio", 100}, spelling{"PROF_GR_ENGINE_UTIL_RATIO", "ratio", 100}},
	{probe.TensorActivePercent, gauge, "Cycles with a tensor pipe active", spelling{"PROF_PIPE_TENSOR_ACTIVE", "ratio", 100}, spelling{"PROF_TENSOR_UTIL_RATIO", "ratio", 100}},
	{probe.DRAMActivePercent, gauge, "The memory's bandwidth in use", spelling{"PROF_DRAM_ACTIVE", "ratio", 100}, spelling{"PROF_DRAM_UTIL_RATIO", "ratio", 100}},

	oneName(probe.VGPULicensed, gauge, "A vGPU license is held", spelling{"DEV_VGPU_LICENSE_STATUS", "0 or 1", 1}),
	oneName(probe.PCIeSentMiBPerSecond, gauge, "Data sent over PCIe", spelling{"PROF_PCIE_TX_BYTES", "bytes/s", 1.0 / mib}),
	oneName(probe.PCIeReceivedMiBPerSecond, gauge, "Data received over PCIe", spelling{"PROF_PCIE_RX_BYTES", "bytes/s", 1.0 / mib}),
	oneName(probe.ThrottleReasons, gauge, "Why the clocks are held back", spelling{"DEV_CLOCK_THROTTLE_REASONS", "NVML's bits", 1}),
	oneName(probe.ThrottleReasons, gauge, "Why the clocks are held back", spelling{"DEV_CLOCKS_EVENT_REASONS", "NVML's bits", 1}),
	oneName(probe.CorrectableErrors, counter, "Correctable memory errors since the last reset", spelling{"DEV_ECC_SBE_VOL_TOTAL", "count", 1}),
	oneName(probe.UncorrectableErrors, counter, "Uncorrectable memory errors since the last reset", spelling{"DEV_ECC_DBE_VOL_TOTAL", "count", 1}),
	oneName(probe.LifetimeCorrectableErrors, counter, "Correctable memory errors in the card's life", spelling{"DEV_ECC_SBE_AGG_TOTAL", "count", 1}),
	oneName(probe.LifetimeUncorrectableErrors, counter, "Uncorrectable memory errors in the card's life", spelling{"DEV_ECC_DBE_AGG_TOTAL", "count", 1}),
	oneName(powerLimitMilliwatts, gauge, "The power limit that is set", spelling{"DEV_POWER_MGMT_LIMIT", "W", 1000}),
	oneName(probe.EnforcedPowerLimitMilliwatts, gauge, "The lowest of all power limits", spelling{"DEV_ENFORCED_POWER_LIMIT", "W", 1000}),
	oneName(probe.FanPercent, gauge, "Fan speed", spelling{"DEV_FAN_SPEED", "percent", 1}),
	oneName(probe.PCIeLinkWidth, gauge, "The PCIe link's width", spelling{"DEV_PCIE_LINK_WIDTH", "lanes", 1}),
	oneName(probe.PCIeLinkGeneration, gauge, "The PCIe link's speed", spelling{"DEV_PCIE_LINK_GEN", "generation", 1}),
}

func oneName(field probe.Field, kind prometheus.ValueType, help string, name spelling) dcgmField {
	return dcgmField{field: field, kind: kind, help: help, first: name}
}

func (f *dcgmField) spellings(names Names) []spelling {
	switch {
	case f.later.name == "" || names == OldNames:
		return []spelling{f.first}
	case names == NewNames:
		return []spelling{f.later}
	}
	return []spelling{f.first, f.later}
}
