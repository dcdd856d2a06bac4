// Package topology picks the best-connected GPUs for a request.
package topology

import (
	"cmp"
	"slices"
)

// GPU is a card's place in the machine.
type GPU struct {
	ID         string
	PCIAddress string
	NUMANode   *int32
	// Bridges leads from the PCI root complex down to the card.
	Bridges []string
	// NVLinks counts direct links to other cards, by PCI address.
	NVLinks map[string]int
	// SwitchLinks counts links to NVSwitches, through which all such cards reach each other.
	SwitchLinks int
}

// Each kind of closeness outweighs any amount of the kinds below it.
const (
	perNVLink    = 10_000
	perBridge    = 100
	sameNUMANode = 1
)

// searchLimit bounds the exhaustive search at 12,870 sets.
const searchLimit = 16

func closeness(a, b *GPU) int {
	score := perNVLink * max(a.NVLinks[b.PCIAddress], b.NVLinks[a.PCIAddress], min(a.SwitchLinks, b.SwitchLinks))
	for i := 0; i < min(len(a.Bridges), len(b.Bridges)) && a.Bridges[i] == b.Bridges[i]; i++ {
		score += perBridge
	}
	if a.NUMANode != nil && b.NUMANode != nil && *a.NUMANode == *b.NUMANode {
		score += sameNUMANode
	}
	return score
}

func closenessTo(gpu *GPU, others []*GPU) (sum int) {
	for _, other := range others {
		if other != gpu {
			sum += closeness(gpu, other)
		}
	}
	return sum
}

func cohesion(gpus []*GPU) (sum int) {
	for i, gpu := range gpus {
		sum += closenessTo(gpu, gpus[:i])
	}
	return sum
}

// Pick returns size of the available GPUs, the required ones among them, that are closest to each other.
// Among equals it leaves the best-connected rest, so that a small request does not split a linked pair.
// With too few GPUs it returns them all.
func Pick(available []GPU, required []string, size int) []string {
	var chosen, candidates []*GPU
	for i := range available {
		if gpu := &available[i]; slices.Contains(required, gpu.ID) {
			chosen = append(chosen, gpu)
		} else {
			candidates = append(candidates, gpu)
		}
	}
	missing := min(max(size-len(chosen), 0), len(candidates))
	for len(candidates) > max(searchLimit, missing) {
		all := slices.Concat(chosen, candidates)
		remotest := slices.MinFunc(candidates, func(a, b *GPU) int { return cmp.Compare(closenessTo(a, all), closenessTo(b, all)) })
		candidates = slices.DeleteFunc(candidates, func(gpu *GPU) bool { return gpu == remotest })
	}

	var best []string
	bestScore := []int{-1, -1}
	var search func(chosen, skipped, candidates []*GPU, missing int)
	search = func(chosen, skipped, candidates []*GPU, missing int) {
		switch {
		case missing == 0:
			if score := []int{cohesion(chosen), cohesion(slices.Concat(skipped, candidates))}; slices.Compare(score, bestScore) > 0 {
				best, bestScore = ids(chosen), score
			}
		case missing <= len(candidates):
			search(append(chosen, candidates[0]), skipped, candidates[1:], missing-1)
			search(chosen, append(skipped, candidates[0]), candidates[1:], missing)
		}
	}
	search(chosen, nil, candidates, missing)
	return best
}

func ids(gpus []*GPU) []string {
	ids := make([]string, len(gpus))
	for i, gpu := range gpus {
		ids[i] = gpu.ID
	}
	return ids
}
