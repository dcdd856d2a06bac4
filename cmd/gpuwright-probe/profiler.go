//go:build linux && cgo

package main

import (
	"maps"
	"math"
	"time"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/gpuwright/gpuwright/internal/node/probe"
)

// minSpan is well over the 100 ms that NVML needs between two samples.
const minSpan = time.Second

var profilerFields = []struct {
	id    nvml.GpmMetricId
	field probe.Field
}{
	{nvml.GPM_METRIC_GRAPHICS_UTIL, probe.GraphicsActivePercent},
	{nvml.GPM_METRIC_ANY_TENSOR_UTIL, probe.TensorActivePercent},
	{nvml.GPM_METRIC_DRAM_BW_UTIL, probe.DRAMActivePercent},
	{nvml.GPM_METRIC_PCIE_TX_PER_SEC, probe.PCIeSentMiBPerSecond},
	{nvml.GPM_METRIC_PCIE_RX_PER_SEC, probe.PCIeReceivedMiBPerSecond},
}

// profiler reads the performance counters of Hopper and later cards, as rates between two readings.
type profiler struct {
	library       *driver
	device        nvml.Device
	earlier, next nvml.GpmSample
	sampled       time.Time
	rates         map[probe.Field]float64
}

// newProfiler returns nil for a card that has none.
func newProfiler(library *driver, device nvml.Device) *profiler {
	if !library.has("nvmlGpmQueryDeviceSupport") {
		return nil
	}
	if support, result := device.GpmQueryDeviceSupport(); result != nvml.SUCCESS || support.IsSupportedDevice == 0 {
		return nil
	}
	earlier, first := library.GpmSampleAlloc()
	next, second := library.GpmSampleAlloc()
	if first != nvml.SUCCESS || second != nvml.SUCCESS {
		return nil
	}
	return &profiler{library: library, device: device, earlier: earlier, next: next}
}

func (p *profiler) read(values map[probe.Field]float64) {
	if p == nil {
		return
	}
	if time.Since(p.sampled) >= minSpan {
		p.sample()
	}
	maps.Copy(values, p.rates)
}

func (p *profiler) sample() {
	hasEarlier := !p.sampled.IsZero()
	p.rates, p.sampled = map[probe.Field]float64{}, time.Time{}
	if p.device.GpmSampleGet(p.next) != nvml.SUCCESS {
		return
	}
	request := &nvml.GpmMetricsGetType{NumMetrics: uint32(len(profilerFields)), Sample1: p.earlier, Sample2: p.next}
	if p.earlier, p.next, p.sampled = p.next, p.earlier, time.Now(); !hasEarlier {
		return
	}
	for i, wanted := range profilerFields {
		request.Metrics[i] = nvml.GpmMetric{MetricId: uint32(wanted.id)}
	}
	if p.library.GpmMetricsGet(request) != nvml.SUCCESS {
		return
	}
	for i, wanted := range profilerFields {
		if metric := &request.Metrics[i]; nvml.Return(metric.NvmlReturn) == nvml.SUCCESS && !math.IsNaN(metric.Value) && !math.IsInf(metric.Value, 0) {
			p.rates[wanted.field] = metric.Value
		}
	}
}
