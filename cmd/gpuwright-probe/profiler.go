//go:build linux && cgo

package main

import (
	"maps"
	"math"
	"slices"
	"time"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/gpuwright/gpuwright/internal/node/probe"
)

// minSpan is well over the 100 ms that NVML needs between two samples.
const minSpan = time.Second

type profilerField struct {
	id    nvml.GpmMetricId
	field probe.Field
}

// engineFields are what a GPU instance has of its own.
var engineFields = []profilerField{
	{nvml.GPM_METRIC_GRAPHICS_UTIL, probe.GraphicsActivePercent},
	{nvml.GPM_METRIC_ANY_TENSOR_UTIL, probe.TensorActivePercent},
	{nvml.GPM_METRIC_DRAM_BW_UTIL, probe.DRAMActivePercent},
}

var linkFields = []profilerField{
	{nvml.GPM_METRIC_PCIE_TX_PER_SEC, probe.PCIeSentMiBPerSecond},
	{nvml.GPM_METRIC_PCIE_RX_PER_SEC, probe.PCIeReceivedMiBPerSecond},
}

// profiler reads the performance counters of Hopper and later cards, as rates between two readings.
type profiler struct {
	library *driver
	take    func(nvml.GpmSample) nvml.Return
	fields  []profilerField
	// instances has those of a card's GPU instances, by ID.
	instances     map[int]*profiler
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
	return startProfiler(library, device.GpmSampleGet, slices.Concat(engineFields, linkFields))
}

func startProfiler(library *driver, take func(nvml.GpmSample) nvml.Return, fields []profilerField) *profiler {
	earlier, first := library.GpmSampleAlloc()
	next, second := library.GpmSampleAlloc()
	if first != nvml.SUCCESS || second != nvml.SUCCESS {
		return nil
	}
	return &profiler{library: library, take: take, fields: fields, instances: map[int]*profiler{}, earlier: earlier, next: next}
}

// ofInstance returns nil if the card has no profiler.
func (p *profiler) ofInstance(card nvml.Device, id int) *profiler {
	if p == nil || !p.library.has("nvmlGpmMigSampleGet") {
		return nil
	}
	if p.instances[id] == nil {
		p.instances[id] = startProfiler(p.library, func(sample nvml.GpmSample) nvml.Return { return card.GpmMigSampleGet(id, sample) }, engineFields)
	}
	return p.instances[id]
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
	if p.take(p.next) != nvml.SUCCESS {
		return
	}
	request := &nvml.GpmMetricsGetType{NumMetrics: uint32(len(p.fields)), Sample1: p.earlier, Sample2: p.next}
	if p.earlier, p.next, p.sampled = p.next, p.earlier, time.Now(); !hasEarlier {
		return
	}
	for i, wanted := range p.fields {
		request.Metrics[i] = nvml.GpmMetric{MetricId: uint32(wanted.id)}
	}
	if p.library.GpmMetricsGet(request) != nvml.SUCCESS {
		return
	}
	for i, wanted := range p.fields {
		if metric := &request.Metrics[i]; nvml.Return(metric.NvmlReturn) == nvml.SUCCESS && !math.IsNaN(metric.Value) && !math.IsInf(metric.Value, 0) {
			p.rates[wanted.field] = metric.Value
		}
	}
}
