// Package property checks the product's rules, for any input, against those of the simulated hardware.
// A failure prints its seed, which -rapid.seed repeats.
package property

import (
	"flag"
	"log/slog"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/model/mig"
	cards "github.com/gpuwright/gpuwright/lab/gpusim/mig"
)

func TestMain(m *testing.M) {
	// Defaults, which the command line overrides.
	_ = flag.Set("rapid.seed", "7")
	_ = flag.Set("rapid.checks", "1000")
	slog.SetDefault(slog.New(slog.DiscardHandler)) // thousands of lines would bury a failure
	m.Run()
}

// profilesOf gives what NVML would.
func profilesOf(card *cards.Card) (profiles mig.Profiles) {
	for _, p := range card.Profiles {
		profile := v1alpha1.MIGProfile{
			Name: p.Name, Kind: p.Index, ID: p.ID, Slices: p.Slices, Most: p.MaxInstances, MemoryMiB: int64(p.MemoryMiB),
			Engines: v1alpha1.Engines{Copy: int32(p.Engines.Copy), Decoder: int32(p.Engines.Decoders), JPEG: int32(p.Engines.JPEG), OFA: int32(p.Engines.OFA)},
		}
		for _, start := range p.Starts {
			profile.Placements = append(profile.Placements, v1alpha1.MIGPlacement{Start: start, Size: p.Size})
		}
		profiles = append(profiles, profile)
	}
	return profiles
}

func placedOn(card *cards.Card, instances []mig.Instance) (placed []cards.Placed) {
	for _, instance := range instances {
		profile, _ := card.ByIndex(instance.Kind)
		placed = append(placed, cards.Placed{Profile: profile.Name, Start: instance.Start})
	}
	return placed
}

var profileName = rapid.SampledFrom([]string{"1g.10gb", "1g.10gb+me", "1g.20gb", "2g.20gb", "3g.40gb", "4g.40gb", "7g.80gb", "1g.5gb"})

var migCounts = rapid.MapOfN(profileName, rapid.SampledFrom([]int32{1, 1, 1, 1, 2, 2, 3, 4, 7}), 1, 4)

// holds tries every way, and asks only the card.
func holds(card *cards.Card, placed []cards.Placed, rest []string) bool {
	if card.Check(placed) != nil {
		return false
	}
	for start := 0; start < 8 && len(rest) > 0; start++ {
		if holds(card, append(slices.Clip(placed), cards.Placed{Profile: rest[0], Start: start}), rest[1:]) {
			return true
		}
	}
	return len(rest) == 0
}

func TestALayoutIsPlannedExactlyIfTheCardAcceptsIt(t *testing.T) {
	planned := 0
	rapid.Check(t, func(t *rapid.T) {
		card := rapid.SampledFrom([]*cards.Card{cards.A100, cards.H100}).Draw(t, "card")
		rule := &v1alpha1.GPURule{MIG: migCounts.Draw(t, "mig")}
		var asked []string
		for name, count := range rule.MIG {
			asked = append(asked, slices.Repeat([]string{name}, int(count))...)
		}
		slices.Sort(asked)
		layout, err := profilesOf(card).Wanted(rule)
		if possible := holds(card, nil, asked); possible != (err == nil) {
			t.Fatalf("the card can hold it: %t, and the plan gives %v", possible, err)
		}
		if err != nil {
			return
		}
		instances, err := profilesOf(card).Place(*layout)
		var got []string
		for _, placed := range placedOn(card, instances) {
			got = append(got, placed.Profile)
		}
		if slices.Sort(got); err != nil || card.Check(placedOn(card, instances)) != nil || !slices.Equal(got, asked) {
			t.Fatalf("the plan is %v (%v)", placedOn(card, instances), err)
		}
		planned++
	})
	if planned < 10 {
		t.Errorf("only %d layouts were possible", planned)
	}
}

func TestNamedLayoutsFillTheCard(t *testing.T) {
	for _, card := range []*cards.Card{cards.A100, cards.H100} {
		for name, want := range map[string]string{
			"all-balanced": "2 of 1g.10gb and 1 of 2g.20gb and 1 of 3g.40gb", "all-1g.10gb": "7 of 1g.10gb", "all-1g.20gb": "4 of 1g.20gb",
			"all-1g.10gb.me": "1 of 1g.10gb+me", "all-3g.40gb": "2 of 3g.40gb", "all-disabled": "MIG off",
		} {
			if got, err := profilesOf(card).Wanted(&v1alpha1.GPURule{MIGLayout: name}); err != nil || got.String() != want {
				t.Errorf("%s gives %v (%v), want %s", name, got, err, want)
			}
		}
	}
}
