//go:build linux && cgo

package main

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/gpuwright/gpuwright/internal/node/probe"
	"github.com/gpuwright/gpuwright/internal/node/probe/kernels"
)

// Every kernel is launched with this many threads, several times what the largest card runs at once.
const blocks, threadsPerBlock = 4096, 256

var errNoCUDA = errors.New("CUDA does not start on it")

// cudaContext runs the thorough test's kernels on one card. After its first error it does nothing, so a stage checks err only at its end.
type cudaContext struct {
	cuda                *libcuda
	err                 error
	device              uintptr
	handle              uintptr
	fill, verify, burn  uintptr
	start, stop, errors uintptr
	// result takes a call's output. arguments has a kernel's, and pointers the address of each.
	result              out[uint64]
	milliseconds        out[float32]
	arguments, pointers out[[6]uint64]
}

// openContexts gives CUDA only these cards.
func (f finder) openContexts(cards ...probe.TestedCard) (contexts []*cudaContext, err error) {
	found, err := f.locate(cudaSoname)
	if err != nil {
		return nil, err
	}
	var uuids []string
	for _, card := range cards {
		uuids = append(uuids, card.UUID)
	}
	// The driver would otherwise keep the compiled kernels in root's home on the host.
	for name, value := range map[string]string{"CUDA_VISIBLE_DEVICES": strings.Join(uuids, ","), "CUDA_CACHE_DISABLE": "1"} {
		if err := os.Setenv(name, value); err != nil {
			return nil, err
		}
	}
	cuda, err := openCUDA(found.path)
	if err == nil {
		err = cuda.call("cuInit", 0)
	}
	if err != nil {
		return nil, fmt.Errorf("%w: %w", errNoCUDA, err)
	}
	for ordinal := range cards {
		contexts = append(contexts, newContext(cuda, ordinal))
	}
	return contexts, nil
}

func newContext(cuda *libcuda, ordinal int) *cudaContext {
	// A thread that waits for the card sleeps, and leaves its core to the node's jobs.
	const blockingSync = 4
	c := &cudaContext{cuda: cuda, result: newOut[uint64](), milliseconds: newOut[float32](), arguments: newOut[[6]uint64](), pointers: newOut[[6]uint64]()}
	for i := range c.pointers.value {
		c.pointers.value[i] = uint64(c.arguments.address()) + 8*uint64(i)
	}
	c.device = c.get("cuDeviceGet", uintptr(ordinal))
	c.handle = c.get("cuCtxCreate_v2", blockingSync, c.device)
	module := c.get("cuModuleLoadData", cString(kernels.PTX))
	for name, function := range map[string]*uintptr{"fill": &c.fill, "verify": &c.verify, "burn": &c.burn} {
		*function = c.get("cuModuleGetFunction", module, cString(name))
	}
	c.start, c.stop, c.errors = c.get("cuEventCreate", 0), c.get("cuEventCreate", 0), c.get("cuMemAlloc_v2", 8)
	return c
}

func (c *cudaContext) do(symbol string, args ...uintptr) {
	if c.err == nil {
		c.err = c.cuda.call(symbol, args...)
	}
}

// get is for a call whose first parameter takes its result. Both architectures are little-endian, so that may have 32 bits or 64.
func (c *cudaContext) get(symbol string, args ...uintptr) uintptr {
	*c.result.value = 0
	c.do(symbol, append([]uintptr{c.result.address()}, args...)...)
	return uintptr(*c.result.value)
}

func (c *cudaContext) makeCurrent() { c.do("cuCtxSetCurrent", c.handle) }

func (c *cudaContext) launch(kernel uintptr, arguments ...uint64) {
	copy(c.arguments.value[:], arguments)
	c.do("cuLaunchKernel", kernel, blocks, 1, 1, threadsPerBlock, 1, 1, 0, 0, c.pointers.address(), 0)
}

// block is some of a card's memory.
type block struct{ address, bytes uintptr }

func (c *cudaContext) allocate(bytes uintptr) block {
	return block{c.get("cuMemAlloc_v2", bytes), bytes}
}

func (c *cudaContext) write(b block, p kernels.Pattern) {
	c.launch(c.fill, uint64(b.address), uint64(b.bytes/4), uint64(p.Seed), uint64(p.Step))
}

// check has the card count the words that do not have a pattern.
func (c *cudaContext) check(b block, p kernels.Pattern) {
	c.launch(c.verify, uint64(b.address), uint64(b.bytes/4), uint64(p.Seed), uint64(p.Step), uint64(p.Mask), uint64(c.errors))
}

// compute leaves a known pattern in results. Memory's size is a power of two.
func (c *cudaContext) compute(results block, rounds, laps uint32, memory block) {
	c.launch(c.burn, uint64(results.address), uint64(rounds), uint64(laps), uint64(memory.address), uint64(memory.bytes/kernels.BytesPerLap))
}

// countWrong returns how many words the checks in work find wrong.
func (c *cudaContext) countWrong(work func()) uint64 {
	c.do("cuMemsetD8_v2", c.errors, 0, 8)
	work()
	return uint64(c.get("cuMemcpyDtoH_v2", c.errors, 8))
}

func (c *cudaContext) wrongWords(b block, p kernels.Pattern) uint64 {
	return c.countWrong(func() { c.check(b, p) })
}

// time goes by the card's own clock, which a busy host does not disturb.
func (c *cudaContext) time(work func()) time.Duration {
	c.do("cuEventRecord", c.start, 0)
	work()
	c.do("cuEventRecord", c.stop, 0)
	c.do("cuCtxSynchronize")
	c.do("cuEventElapsedTime", c.milliseconds.address(), c.start, c.stop)
	took := time.Duration(float64(*c.milliseconds.value) * float64(time.Millisecond))
	if took <= 0 && c.err == nil {
		c.err = fmt.Errorf("CUDA's events are %s apart", took)
	}
	return took
}

// bestMBps takes the fastest of several copies: the first wakes the card and its link, and other traffic only ever slows one.
func (c *cudaContext) bestMBps(bytes uintptr, copyOnce func()) (best int64) {
	const tries = 5
	for range tries {
		if took := c.time(copyOnce); c.err == nil {
			best = max(best, int64(float64(bytes)/took.Seconds()/1e6))
		}
	}
	return best
}
