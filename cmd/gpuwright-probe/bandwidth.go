//go:build linux && cgo

package main

import (
	"cmp"
	"time"
	"unsafe"

	"github.com/gpuwright/gpuwright/internal/model/acceptance"
	"github.com/gpuwright/gpuwright/internal/node/probe"
	"github.com/gpuwright/gpuwright/internal/node/probe/kernels"
)

const (
	hostCopyBytes = 32 << 20
	// cardCopyBytes is beyond any card's cache.
	cardCopyBytes = 256 << 20
	// warmUp brings a card's clocks and its link out of their idle state.
	warmUp = 100 * time.Millisecond
)

// copiedPattern differs for each source, so that a copy which does nothing leaves the wrong one.
func copiedPattern(source int) kernels.Pattern {
	patterns := kernels.MemoryPatterns(source + 1)
	return patterns[len(patterns)-1]
}

// measureBandwidth copies between the host and a card, and within that card.
func (f finder) measureBandwidth(card probe.TestedCard, sample *acceptance.Sample) error {
	contexts, err := f.openContexts(card)
	if err != nil {
		return err
	}
	c, pinned := contexts[0], newOut[unsafe.Pointer]()
	from, to, near := c.allocate(cardCopyBytes), c.allocate(cardCopyBytes), c.allocate(hostCopyBytes)
	if c.do("cuMemAllocHost_v2", pinned.address(), hostCopyBytes); c.err != nil {
		return c.err
	}
	for busy, rounds := time.Duration(0), uint32(firstRounds); busy < warmUp && c.err == nil; rounds *= 2 {
		busy += c.time(func() { c.compute(from, rounds, 1, to) })
	}

	buffer, address := unsafe.Slice((*byte)(*pinned.value), hostCopyBytes), uintptr(*pinned.value)
	byteAt := func(i int) byte { return byte(i ^ i>>8 ^ i>>16) }
	for i := range buffer {
		buffer[i] = byteAt(i)
	}
	toCard := c.bestMBps(hostCopyBytes, func() { c.do("cuMemcpyHtoDAsync_v2", near.address, address, hostCopyBytes, 0) })
	clear(buffer)
	sample.HostMBps = min(toCard, c.bestMBps(hostCopyBytes, func() { c.do("cuMemcpyDtoHAsync_v2", address, near.address, hostCopyBytes, 0) }))
	for i, found := range buffer {
		if found != byteAt(i) && c.err == nil {
			sample.WrongBytesCopied++
		}
	}

	c.write(from, copiedPattern(0))
	sample.MemoryMBps = c.bestMBps(2*cardCopyBytes, func() { c.do("cuMemcpyDtoDAsync_v2", to.address, from.address, cardCopyBytes, 0) })
	sample.WrongWords += c.wrongWords(to, copiedPattern(0))
	return c.err
}

// copyBetween copies from each card to each other one, a pair at a time.
func (f finder) copyBetween(cards []probe.TestedCard) (copies []acceptance.Copy, err error) {
	contexts, err := f.openContexts(cards...)
	if err != nil {
		return nil, err
	}
	sources, targets := make([]block, len(cards)), make([]block, len(cards))
	for i, c := range contexts {
		c.makeCurrent()
		sources[i], targets[i] = c.allocate(cardCopyBytes), c.allocate(cardCopyBytes)
		c.write(sources[i], copiedPattern(i))
		c.do("cuCtxSynchronize")
	}
	for i, from := range contexts {
		for j, to := range contexts {
			if i == j {
				continue
			}
			one := acceptance.Copy{From: cards[i].Index, To: cards[j].Index}
			// An error that lasts shows again in a card's next copy. Any other must not spoil that.
			fromErr, toErr := from.err, to.err
			var direct bool
			one.MBps, direct = from.copyTo(to, targets[j], sources[i])
			one.NVLink = direct && cards[i].HasNVLinkTo(cards[j])
			if to.makeCurrent(); from.err == nil {
				one.WrongWords = to.wrongWords(targets[j], copiedPattern(i))
			}
			if err := cmp.Or(from.err, to.err); err != nil {
				one.Error = err.Error()
			}
			copies, from.err, to.err = append(copies, one), fromErr, toErr
		}
	}
	return copies, nil
}

// copyTo goes through the host's memory unless the cards can reach each other. A card has few slots for peers, so each is given back.
func (c *cudaContext) copyTo(peer *cudaContext, target, source block) (mbps int64, direct bool) {
	c.makeCurrent()
	if direct = c.get("cuDeviceCanAccessPeer", c.device, peer.device) != 0; direct {
		c.do("cuCtxEnablePeerAccess", peer.handle, 0)
		defer func() { _ = c.cuda.call("cuCtxDisablePeerAccess", peer.handle) }()
	}
	return c.bestMBps(source.bytes, func() {
		c.do("cuMemcpyPeerAsync", target.address, peer.handle, source.address, c.handle, source.bytes, 0)
	}), direct
}
