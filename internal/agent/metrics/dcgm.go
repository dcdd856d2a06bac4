package metrics

import (
	"fmt"
	"math"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/node/cri"
	"github.com/gpuwright/gpuwright/internal/node/probe"
)

const (
	gauge   = prometheus.GaugeValue
	counter = prometheus.CounterValue
	mib     = 1 << 20
)

// dcgm has dcgm-exporter's labels. Its host label has had two spellings, and dashboards use either.
func dcgm(name, help string) series {
	return series{name, help, []string{"gpu", "UUID", "pci_bus_id", "device", "modelName", "Hostname", "hostname", "DCGM_FI_DRIVER_VERSION"}}
}

// dcgmFields are dcgm-exporter's defaults, each with the value of NVML's that is divided to give it.
var dcgmFields = []struct {
	series
	kind    prometheus.ValueType
	field   probe.Field
	divisor float64
}{
	{dcgm("DCGM_FI_DEV_SM_CLOCK", "SM clock, in MHz."), gauge, probe.SMClockMHz, 1},
	{dcgm("DCGM_FI_DEV_MEM_CLOCK", "Memory clock, in MHz."), gauge, probe.MemoryClockMHz, 1},
	{dcgm("DCGM_FI_DEV_GPU_TEMP", "GPU temperature, in degrees Celsius."), gauge, probe.TemperatureCelsius, 1},
	{dcgm("DCGM_FI_DEV_MEMORY_TEMP", "Memory temperature, in degrees Celsius."), gauge, probe.MemoryTemperatureCelsius, 1},
	{dcgm("DCGM_FI_DEV_POWER_USAGE", "Power draw, in W."), gauge, probe.PowerMilliwatts, 1000},
	{dcgm("DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION", "Energy used since the driver was loaded, in mJ."), counter, probe.EnergyMillijoules, 1},
	{dcgm("DCGM_FI_DEV_PCIE_REPLAY_COUNTER", "PCIe retries."), counter, probe.PCIeReplays, 1},
	{dcgm("DCGM_FI_DEV_GPU_UTIL", "Time with a kernel running, in percent."), gauge, probe.UtilizationPercent, 1},
	{dcgm("DCGM_FI_DEV_MEM_COPY_UTIL", "Time with memory being read or written, in percent."), gauge, probe.MemoryCopyPercent, 1},
	{dcgm("DCGM_FI_DEV_ENC_UTIL", "Encoder utilization, in percent."), gauge, probe.EncoderPercent, 1},
	{dcgm("DCGM_FI_DEV_DEC_UTIL", "Decoder utilization, in percent."), gauge, probe.DecoderPercent, 1},
	{dcgm("DCGM_FI_DEV_FB_FREE", "Free memory, in MiB."), gauge, probe.MemoryFreeBytes, mib},
	{dcgm("DCGM_FI_DEV_FB_USED", "Used memory, in MiB."), gauge, probe.MemoryUsedBytes, mib},
	{dcgm("DCGM_FI_DEV_FB_RESERVED", "Memory that the driver keeps, in MiB."), gauge, probe.MemoryReservedBytes, mib},
	{dcgm("DCGM_FI_DEV_NVLINK_BANDWIDTH_TOTAL", "Data sent and received over all NVLinks, in KiB."), counter, probe.NVLinkKiB, 1},
	{dcgm("DCGM_FI_DEV_VGPU_LICENSE_STATUS", "1 if a vGPU license is held."), gauge, probe.VGPULicensed, 1},
	{dcgm("DCGM_FI_DEV_CORRECTABLE_REMAPPED_ROWS", "Rows remapped for correctable errors."), counter, probe.CorrectableRemappedRows, 1},
	{dcgm("DCGM_FI_DEV_UNCORRECTABLE_REMAPPED_ROWS", "Rows remapped for uncorrectable errors."), counter, probe.UncorrectableRemappedRows, 1},
	{dcgm("DCGM_FI_DEV_ROW_REMAP_FAILURE", "1 if a row could not be remapped."), gauge, probe.RemapFailed, 1},
	{dcgm("DCGM_FI_PROF_GR_ENGINE_ACTIVE", "Share of time with the graphics or compute engine active."), gauge, probe.GraphicsActivePercent, 100},
	{dcgm("DCGM_FI_PROF_PIPE_TENSOR_ACTIVE", "Share of cycles with a tensor pipe active."), gauge, probe.TensorActivePercent, 100},
	{dcgm("DCGM_FI_PROF_DRAM_ACTIVE", "Share of the memory's bandwidth in use."), gauge, probe.DRAMActivePercent, 100},
	{dcgm("DCGM_FI_PROF_PCIE_TX_BYTES", "Data sent over PCIe, in bytes per second."), gauge, probe.PCIeSentMiBPerSecond, 1.0 / mib},
	{dcgm("DCGM_FI_PROF_PCIE_RX_BYTES", "Data received over PCIe, in bytes per second."), gauge, probe.PCIeReceivedMiBPerSecond, 1.0 / mib},
}

var lastXID = dcgm("DCGM_FI_DEV_XID_ERRORS", "The last XID, or 0 if there has been none.")

func (c *scrape) dcgm(gpu *v1alpha1.GPU) {
	latest, driver := c.Of(gpu.PCIAddress), ""
	if c.Report.Driver != nil {
		driver = c.Report.Driver.Version
	}
	// As in dcgm-exporter, the device is named after the index and not the minor, and the domain has eight digits.
	busID := strings.Repeat("0", max(len("00000000:00:00.0")-len(gpu.PCIAddress), 0)) + strings.ToUpper(gpu.PCIAddress)
	labels := []string{fmt.Sprint(gpu.Index), gpu.UUID, busID, fmt.Sprint("nvidia", gpu.Index), gpu.Product, c.Node, c.Node, driver}
	// A series for each holder would count the card more than once.
	var holder cri.Container
	if holders := c.Usage.Holders[gpu.UUID]; len(holders) == 1 {
		holder = holders[0]
	}

	var values map[probe.Field]float64
	if latest.Reading != nil {
		values = latest.Values
	}
	for _, f := range dcgmFields {
		if value, known := values[f.field]; known {
			if value /= f.divisor; f.divisor == mib {
				value = math.Floor(value)
			}
			c.addFor(holder, f.series, f.kind, value, labels...)
		}
	}
	if latest.XID == 0 && gpu.Fault != nil {
		latest.XID = gpu.Fault.XID
	}
	if latest.XID != 0 || values[probe.RaisesXIDs] != 0 {
		c.addFor(holder, lastXID, gauge, float64(latest.XID), labels...)
	}
}
