// Package mig holds the rules by which a card can be partitioned: its profiles,
// where each may lie, and which layouts it accepts. It has no state.
package mig

import "slices"

// Engines counts a card's or an instance's units other than multiprocessors. These cards have no encoders.
type Engines struct{ Copy, Decoders, JPEG, OFA int }

// Profile is a kind of GPU instance.
type Profile struct {
	// Name is as in 1g.10gb+me.
	Name string
	// Index is the NVML_GPU_INSTANCE_PROFILE_* value that a profile is looked up by. All other calls take the ID.
	Index, ID int
	// Slices counts compute slices, and Size memory slices.
	Slices, Size int
	// Starts lists the memory slices at which an instance may begin.
	Starts          []int
	MaxInstances    int
	MemoryMiB       uint64
	Multiprocessors int
	Engines         Engines
}

// Card is what one model has to share out.
type Card struct {
	// Slices counts compute slices, each with SliceMultiprocessors that any instance can rely on.
	Slices, SliceMultiprocessors int
	Engines                      Engines
	Profiles                     []Profile
	// Miscounts has NVML give the instance counts of an A100.
	Miscounts bool
}

// Named finds a profile by its name.
func (c *Card) Named(name string) (Profile, bool) {
	return c.find(func(p Profile) bool { return p.Name == name })
}

// ByID finds a profile by its ID.
func (c *Card) ByID(id int) (Profile, bool) {
	return c.find(func(p Profile) bool { return p.ID == id })
}

// ByIndex finds a profile by its Index.
func (c *Card) ByIndex(index int) (Profile, bool) {
	return c.find(func(p Profile) bool { return p.Index == index })
}

func (c *Card) find(matches func(Profile) bool) (Profile, bool) {
	if i := slices.IndexFunc(c.Profiles, matches); i >= 0 {
		return c.Profiles[i], true
	}
	return Profile{}, false
}

// ReportedInstances is the count that NVML gives for a profile.
func (c *Card) ReportedInstances(p Profile) int {
	if theirs, found := A100.ByIndex(p.Index); found && c.Miscounts {
		return theirs.MaxInstances
	}
	return p.MaxInstances
}

// A30 has four slices. mig-parted says that NVML's counts are wrong for it, and not how.
var A30 = &Card{
	Slices: 4, SliceMultiprocessors: 14, Engines: Engines{4, 4, 1, 1}, Miscounts: true,
	Profiles: []Profile{
		{"1g.6gb", 0, 14, 1, 1, []int{0, 1, 2, 3}, 4, 5952, 14, Engines{1, 0, 0, 0}},
		{"1g.6gb+me", 7, 21, 1, 1, []int{0, 1, 2, 3}, 1, 5952, 14, Engines{1, 1, 1, 1}},
		{"2g.12gb", 1, 5, 2, 2, []int{0, 2}, 2, 11968, 28, Engines{2, 2, 0, 0}},
		{"2g.12gb+me", 8, 6, 2, 2, []int{0, 2}, 1, 11968, 28, Engines{2, 2, 1, 1}},
		{"4g.24gb", 3, 0, 4, 4, []int{0}, 1, 24000, 56, Engines{4, 4, 1, 1}},
	},
}

// A100 is the A100 80GB PCIe.
var A100 = &Card{
	Slices: 7, SliceMultiprocessors: 14, Engines: Engines{7, 5, 1, 1},
	Profiles: []Profile{
		{"1g.10gb", 0, 19, 1, 1, []int{0, 1, 2, 3, 4, 5, 6}, 7, 9728, 14, Engines{1, 0, 0, 0}},
		{"1g.10gb+me", 7, 20, 1, 1, []int{0, 1, 2, 3, 4, 5, 6}, 1, 9728, 14, Engines{1, 1, 1, 1}},
		{"1g.20gb", 9, 15, 1, 2, []int{0, 2, 4, 6}, 4, 19968, 14, Engines{1, 1, 0, 0}},
		{"2g.20gb", 1, 14, 2, 2, []int{0, 2, 4}, 3, 19968, 28, Engines{2, 1, 0, 0}},
		{"3g.40gb", 2, 9, 3, 4, []int{0, 4}, 2, 40192, 42, Engines{3, 2, 0, 0}},
		{"4g.40gb", 3, 5, 4, 4, []int{0}, 1, 40192, 56, Engines{4, 2, 0, 0}},
		{"7g.80gb", 4, 0, 7, 8, []int{0}, 1, 80384, 98, Engines{7, 5, 1, 1}},
	},
}

// H100 is the H100 80GB HBM3.
var H100 = &Card{
	Slices: 7, SliceMultiprocessors: 16, Engines: Engines{8, 7, 7, 1},
	Profiles: []Profile{
		{"1g.10gb", 0, 19, 1, 1, []int{0, 1, 2, 3, 4, 5, 6}, 7, 9984, 16, Engines{1, 1, 1, 0}},
		{"1g.10gb+me", 7, 20, 1, 1, []int{0, 1, 2, 3, 4, 5, 6}, 1, 9984, 16, Engines{1, 1, 1, 1}},
		{"1g.20gb", 9, 15, 1, 2, []int{0, 2, 4, 6}, 4, 20096, 26, Engines{1, 1, 1, 0}},
		{"2g.20gb", 1, 14, 2, 2, []int{0, 2, 4}, 3, 20096, 32, Engines{2, 2, 2, 0}},
		{"3g.40gb", 2, 9, 3, 4, []int{0, 4}, 2, 40448, 60, Engines{3, 3, 3, 0}},
		{"4g.40gb", 3, 5, 4, 4, []int{0}, 1, 40448, 64, Engines{4, 4, 4, 0}},
		{"7g.80gb", 4, 0, 7, 8, []int{0}, 1, 81152, 132, Engines{8, 7, 7, 1}},
	},
}
