package mig

import (
	"fmt"
	"slices"
)

// memorySlices is what the largest profile takes.
func (c *Card) memorySlices() int { return c.Profiles[len(c.Profiles)-1].Size }

// Placed is a GPU instance: a profile's name, and its first memory slice.
type Placed struct {
	Profile string
	Start   int
}

// Check returns nil if the card can hold all of these instances at once, and otherwise the first rule that they break.
func (c *Card) Check(layout []Placed) error {
	holders := make([]*Placed, c.memorySlices())
	counts := map[string]int{}
	computeSlices, engines := c.Slices, c.Engines
	for _, placed := range layout {
		p, known := c.Named(placed.Profile)
		if !known {
			return fmt.Errorf("the card has no profile %s", placed.Profile)
		}
		if !slices.Contains(p.Starts, placed.Start) {
			return fmt.Errorf("%s cannot start at slice %d, only at %v", p.Name, placed.Start, p.Starts)
		}
		for slice := placed.Start; slice < placed.Start+p.Size; slice++ {
			if other := holders[slice]; other != nil {
				return fmt.Errorf("%s at slice %d overlaps %s at slice %d", p.Name, placed.Start, other.Profile, other.Start)
			}
			holders[slice] = &placed
		}
		if counts[p.Name]++; counts[p.Name] > p.MaxInstances {
			return fmt.Errorf("the card holds at most %d of %s", p.MaxInstances, p.Name)
		}
		computeSlices -= p.Slices
		engines = Engines{engines.Copy - p.Engines.Copy, engines.Decoders - p.Engines.Decoders, engines.JPEG - p.Engines.JPEG, engines.OFA - p.Engines.OFA}
		if min(computeSlices, engines.Copy, engines.Decoders, engines.JPEG, engines.OFA) < 0 {
			return fmt.Errorf("too few compute slices or engines are left for %s", p.Name)
		}
	}
	return nil
}

// preferredStarts gives the results of the examples in NVIDIA's user guide.
var preferredStarts = []int{6, 4, 5, 0, 1, 2, 3}

// Place returns where the driver puts one more instance when it is not told. It does
// not look ahead, so instances that fit together can fail in the wrong order.
func (c *Card) Place(layout []Placed, profile string) (Placed, bool) {
	for _, start := range preferredStarts {
		if next := (Placed{profile, start}); c.Check(append(slices.Clip(layout), next)) == nil {
			return next, true
		}
	}
	return Placed{}, false
}

// Remaining counts how many more instances of a profile fit.
func (c *Card) Remaining(layout []Placed, profile string) int {
	next, fits := c.Place(layout, profile)
	if !fits {
		return 0
	}
	return 1 + c.Remaining(append(slices.Clip(layout), next), profile)
}

// InstanceID returns the ID of an instance that starts at a memory slice. IDs number the
// nodes of the tree that halves the memory: 0 is all of it, 1 and 2 its halves, and so on.
func (c *Card) InstanceID(p Profile, start int) int {
	return c.memorySlices()/p.Size - 1 + start/p.Size
}
