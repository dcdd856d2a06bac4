//go:build linux && cgo

package main

import (
	"errors"
	"time"

	"github.com/NVIDIA/go-nvml/pkg/nvml"

	"github.com/gpuwright/gpuwright/internal/model/acceptance"
	"github.com/gpuwright/gpuwright/internal/node/probe"
	"github.com/gpuwright/gpuwright/internal/node/probe/kernels"
)

const (
	largestBlock, smallestBlock = 1 << 30, 2 << 20
	// firstRounds is doubled until a launch takes launchTime, which keeps a card busy and stays far below a display's watchdog.
	firstRounds = 4096
	launchTime  = 100 * time.Millisecond
	samplePause = time.Second
	// readShare is how much of its memory's bandwidth a card uses beside the arithmetic. That alone draws under two thirds of an H100's power limit.
	readShare     = 0.6
	timedLaunches = 5
	threads       = blocks * threadsPerBlock
)

// load tests a card's memory, keeps that and its arithmetic busy for a time, and tests the memory again while that is hot.
func (f finder) load(card probe.TestedCard, duration time.Duration, sample *acceptance.Sample) error {
	deadline := time.Now().Add(duration)
	contexts, err := f.openContexts(card)
	if err != nil {
		return err
	}
	return f.withCard(card.PCIAddress, func(library *driver, device nvml.Device) error {
		c, sensors := contexts[0], &sensors{meter: meter{library: library, device: device, pciAddress: card.PCIAddress}, sample: sample}
		results := c.allocate(4 * threads)
		memory := append(c.allocateAll(), results)
		began := time.Now()
		c.testMemory(memory, sample)
		deadline = deadline.Add(-time.Since(began))

		// A slow sensor would count as the card's time, so those are read only in launches that are not timed.
		compute := func(rounds, laps uint32, meanwhile func()) time.Duration {
			c.do("cuMemsetD8_v2", results.address, 0xFF, results.bytes)
			took := c.time(func() {
				c.compute(results, rounds, laps, memory[0])
				meanwhile()
			})
			sample.WrongResults += c.wrongWords(results, kernels.BurnResult(rounds*laps))
			return took
		}
		timed := func(rounds uint32) time.Duration { return compute(rounds, 1, func() {}) }
		rounds, took := uint32(firstRounds), timed(firstRounds)
		for ; took < launchTime && c.err == nil; took = timed(rounds) {
			rounds *= 2
		}
		laps := min(max(uint32(readShare*float64(sample.MemoryMBps)*1e6*took.Seconds()/(threads*kernels.BytesPerLap)), 1), rounds)
		for more := true; more; more = c.err == nil && time.Until(deadline) > timedLaunches*took {
			compute(rounds/laps, laps, sensors.readIfDue)
		}
		// The rate is taken last, since a card that is still cold runs faster than it can keep up.
		// It is taken without the reads, since at the power limit even good cards differ in their clocks.
		var rates []float64
		for range timedLaunches {
			if took := timed(rounds); c.err == nil {
				rates = append(rates, threads*kernels.FLOPsPerRound*float64(rounds)/took.Seconds())
			}
		}
		sample.GFLOPS = int64(acceptance.Median(rates) / 1e9)
		c.testMemory(memory, sample)
		return errors.Join(c.err, sensors.err)
	})
}

// allocateAll takes all the memory that CUDA gives. An integrated GPU's is the host's, so that gets one block.
func (c *cudaContext) allocateAll() (memory []block) {
	const attributeIntegrated, leftForDriver = 18, 32 << 20
	total := newOut[uint64]()
	free := int64(c.get("cuMemGetInfo_v2", total.address())) - leftForDriver
	if c.get("cuDeviceGetAttribute", attributeIntegrated, c.device) != 0 {
		free = min(free, largestBlock)
	}
	for size := int64(largestBlock); size >= smallestBlock && c.err == nil; {
		if size <= free && c.cuda.call("cuMemAlloc_v2", c.result.address(), uintptr(size)) == nil {
			memory, free = append(memory, block{uintptr(*c.result.value), uintptr(size)}), free-size
		} else {
			size /= 2
		}
	}
	return memory
}

// testMemory writes all the blocks before it reads any, so that no cache answers, and a write that lands in another block shows.
func (c *cudaContext) testMemory(memory []block, sample *acceptance.Sample) {
	for pass := range kernels.MemoryPatterns(0) {
		for i, b := range memory {
			c.write(b, kernels.MemoryPatterns(i)[pass])
		}
		sample.WrongWords += c.countWrong(func() {
			for i, b := range memory {
				c.check(b, kernels.MemoryPatterns(i)[pass])
			}
		})
	}
	if sample.TestedMemoryMiB = 0; c.err == nil {
		for _, b := range memory {
			sample.TestedMemoryMiB += int64(b.bytes >> 20)
		}
	}
}

// sensors reads a card while it works.
type sensors struct {
	meter
	sample              *acceptance.Sample
	err                 error
	readAt              time.Time
	readings, throttled int
}

func (s *sensors) readIfDue() {
	if time.Since(s.readAt) < samplePause || s.err != nil {
		return
	}
	var reading probe.Reading
	if reading, s.err = s.read(); s.err != nil {
		return
	}
	values, sample := reading.Values, s.sample
	s.readAt, s.readings = time.Now(), s.readings+1
	s.throttled += flagValue(reading.Throttled(probe.ThrottleHeat | probe.ThrottleHardware))
	sample.ThrottledPercent, sample.Overheated = 100*s.throttled/s.readings, sample.Overheated || reading.Overheated()
	sample.PeakCelsius = max(sample.PeakCelsius, int32(values[probe.TemperatureCelsius]))
	sample.PCIeLinkWidth, sample.FullLinkWidth = max(sample.PCIeLinkWidth, int32(values[probe.PCIeLinkWidth])), int32(values[probe.PCIeFullLinkWidth])
	sample.PowerLimitWatts = int32(values[probe.EnforcedPowerLimitMilliwatts] / 1000)
}
