package gputest

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
)

// counterpart pairs a metric with the field of `nvidia-smi --query-gpu` that has the same unit.
type counterpart struct {
	metric, field string
	// The two are not read at the same moment, so they may be this far apart: a number, plus a share of the value.
	slack, share float64
}

var counterparts = []counterpart{
	{"DCGM_FI_DEV_SM_CLOCK", "clocks.sm", 0, 0.25},
	{"DCGM_FI_DEV_MEM_CLOCK", "clocks.mem", 0, 0.25},
	{"DCGM_FI_DEV_GPU_TEMP", "temperature.gpu", 3, 0},
	{"DCGM_FI_DEV_MEMORY_TEMP", "temperature.memory", 3, 0},
	{"DCGM_FI_DEV_POWER_USAGE", "power.draw", 2, 0.25},
	{"DCGM_FI_DEV_GPU_UTIL", "utilization.gpu", 20, 0},
	{"DCGM_FI_DEV_MEM_COPY_UTIL", "utilization.memory", 20, 0},
	{"DCGM_FI_DEV_ENC_UTIL", "utilization.encoder", 20, 0},
	{"DCGM_FI_DEV_DEC_UTIL", "utilization.decoder", 20, 0},
	{"DCGM_FI_DEV_FB_FREE", "memory.free", 16, 0},
	{"DCGM_FI_DEV_FB_USED", "memory.used", 16, 0},
	{"DCGM_FI_DEV_FB_RESERVED", "memory.reserved", 1, 0},
	{"DCGM_FI_DEV_CORRECTABLE_REMAPPED_ROWS", "remapped_rows.correctable", 0, 0},
	{"DCGM_FI_DEV_UNCORRECTABLE_REMAPPED_ROWS", "remapped_rows.uncorrectable", 0, 0},
	{"gpuwright_gpu_ecc_errors_total{correctable}", "ecc.errors.corrected.volatile.total", 0, 0},
	{"gpuwright_gpu_ecc_errors_total{uncorrectable}", "ecc.errors.uncorrected.volatile.total", 0, 0},
}

// checkMetrics takes readings as the agent does, and puts the metrics that it would serve beside nvidia-smi's figures.
func checkMetrics(ctx context.Context, m *machine) {
	if len(m.gpus) == 0 {
		return
	}
	var fields []string
	for _, c := range counterparts {
		fields = append(fields, c.field)
	}
	var smi map[string]smiValues
	var smiErr error
	results := m.watch(ctx, func() {
		if m.whyNoSMI() == nil {
			smi, fields, smiErr = m.querySMI(ctx, fields)
		}
	})
	scraped, scrapeErr := m.scrape(ctx, results)
	for _, g := range m.gpus {
		result := results[g.PCIAddress]
		err := cmp.Or(result.err, scrapeErr)
		if g.verify("watch", err); err != nil {
			continue
		}
		var readings []string
		for field := range result.reading.Values {
			readings = append(readings, string(field))
		}
		if g.Probed.MIGEnabled {
			g.note("readings with MIG on", "%s", list(slices.Sorted(slices.Values(readings))))
		} else {
			g.answer("readings", readings...)
		}
		reason := cmp.Or(m.whyNoSMI(), smiErr)
		if reason == nil && smi[g.UUID] == nil {
			reason = errors.New("nvidia-smi does not list the GPU")
		}
		if g.skips("metrics beside nvidia-smi's", reason) {
			continue
		}
		for _, c := range counterparts {
			if slices.Contains(fields, c.field) {
				c.compare(g.subject, scraped[g.UUID], smi[g.UUID])
			} else {
				g.skips(c.metric, fmt.Errorf("this nvidia-smi has no field %s", c.field))
			}
		}
	}
}

func (c counterpart) compare(s *subject, scraped samples, smi smiValues) {
	ours, haveOurs := scraped[c.metric]
	theirs, haveTheirs := smi[c.field]
	figure := func(value float64, known bool) string {
		if !known {
			return "none"
		}
		return fmt.Sprint(value)
	}
	v := passed
	if haveOurs != haveTheirs || math.Abs(ours-theirs) > c.slack+c.share*max(ours, theirs) {
		v = differs
	}
	s.add(v, c.metric, fmt.Sprintf("%s; nvidia-smi's %s: %s", figure(ours, haveOurs), c.field, figure(theirs, haveTheirs)))
}
