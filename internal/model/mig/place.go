package mig

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
)

// pools are what the instances divide among them, besides memory. The largest profile has all of each.
var pools = []struct {
	name string
	of   func(*Profile) int
}{
	{"compute slices", func(p *Profile) int { return p.Slices }},
	{"decoders", func(p *Profile) int { return int(p.Engines.Decoder) }},
	{"encoders", func(p *Profile) int { return int(p.Engines.Encoder) }},
	{"JPEG engines", func(p *Profile) int { return int(p.Engines.JPEG) }},
	{"optical flow engines", func(p *Profile) int { return int(p.Engines.OFA) }},
}

// Place finds a place for each device of a layout, or says why there is none.
func (ps Profiles) Place(layout Layout) ([]Instance, error) {
	var wanted []*Profile
	for _, name := range slices.Sorted(maps.Keys(layout.Counts)) {
		profile, err := ps.find(name)
		if err != nil {
			return nil, err
		}
		if count := layout.Counts[name]; count > profile.Most || count < 0 {
			return nil, fmt.Errorf("it allows %d of %s, not %d", profile.Most, profile.Name, count)
		}
		wanted = append(wanted, slices.Repeat([]*Profile{profile}, layout.Counts[name])...)
	}
	for _, pool := range pools {
		needed, present := 0, 0
		for _, profile := range wanted {
			needed += pool.of(profile)
		}
		for i := range ps {
			present = max(present, pool.of(&ps[i]))
		}
		if needed > present {
			return nil, fmt.Errorf("%s need %d %s, and it has %d", layout, needed, pool.name, present)
		}
	}
	slices.SortStableFunc(wanted, func(a, b *Profile) int { return cmp.Compare(b.MemoryMiB, a.MemoryMiB) })
	placed, found := place(wanted, nil, 0)
	if !found {
		return nil, fmt.Errorf("%s do not fit side by side in its memory", layout)
	}
	return placed, nil
}

// place tries every way. The driver's own first fit fails on layouts that the card can hold.
func place(wanted []*Profile, placed []Instance, taken uint64) ([]Instance, bool) {
	if len(wanted) == 0 {
		return placed, true
	}
	for _, placement := range wanted[0].Placements {
		if taken&placement.bits() != 0 {
			continue
		}
		if all, found := place(wanted[1:], append(placed, Instance{wanted[0].Kind, placement}), taken|placement.bits()); found {
			return all, true
		}
	}
	return nil, false
}
