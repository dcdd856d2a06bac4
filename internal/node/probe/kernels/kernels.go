// Package kernels holds the PTX of the thorough test, and the results that it has to give.
package kernels

import _ "embed"

// PTX has the entries fill, verify and burn.
//
//go:embed kernels.ptx
var PTX string

// Pattern has (Seed + Step * i) & Mask in word i.
type Pattern struct{ Seed, Step, Mask uint32 }

const allBits = ^uint32(0)

// MemoryPatterns are for one of several blocks of memory. The first four find a bit that is stuck or follows its neighbor.
// The last two differ from word to word and from block to block, and so find a fault in addressing.
func MemoryPatterns(block int) []Pattern {
	const odd = 0x9E3779B1
	seed := uint32(block) * 0x85EBCA6B
	return []Pattern{{0, 0, allBits}, {allBits, 0, allBits}, {0x55555555, 0, allBits}, {0xAAAAAAAA, 0, allBits}, {seed, odd, allBits}, {^seed, 1<<32 - odd, allBits}}
}

// FLOPsPerRound counts each of burn's three fused multiply-adds as two.
const FLOPsPerRound = 7

// BytesPerLap is what each of burn's threads reads.
const BytesPerLap = 16

// BurnResult is what burn leaves after these rounds in all its laps. There is at least one of each.
func BurnResult(rounds uint32) Pattern {
	const factor, addend, mask = 1021, 5419, 1<<14 - 1
	result := Pattern{Step: 1, Mask: mask}
	for range rounds {
		result.Seed, result.Step = result.Seed*factor+addend, result.Step*factor
	}
	return result
}
