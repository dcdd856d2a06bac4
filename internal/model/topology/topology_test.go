package topology

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// machine has two cards on each PCIe switch and four on each NUMA node, named by their index.
func machine(count int) []GPU {
	gpus := make([]GPU, count)
	for i := range gpus {
		id := strconv.Itoa(i)
		gpus[i] = GPU{ID: id, PCIAddress: id, NUMANode: new(int32(i / 4)), Bridges: []string{fmt.Sprint("root", i/2), fmt.Sprint("switch", i/2)}}
	}
	return gpus
}

func only(gpus []GPU, ids string) []GPU {
	return slices.DeleteFunc(gpus, func(gpu GPU) bool { return !slices.Contains(strings.Fields(ids), gpu.ID) })
}

func TestPick(t *testing.T) {
	bridged := machine(4)
	bridged[1].NVLinks = map[string]int{"2": 1}
	switched := machine(8)
	for i := range switched {
		switched[i].SwitchLinks = 18
	}
	for name, test := range map[string]struct {
		available []GPU
		required  string
		size      int
		want      string
	}{
		"one PCIe switch":                {only(machine(8), "0 2 4 5"), "", 2, "4 5"},
		"one NUMA node":                  {only(machine(8), "0 4 6"), "", 2, "4 6"},
		"an NVLink beats a PCIe switch":  {bridged, "", 2, "1 2"},
		"PCIe decides behind NVSwitches": {only(switched, "1 2 6 7"), "", 2, "6 7"},
		"one card spares a pair":         {only(machine(8), "0 1 2"), "", 1, "2"},
		"around what is required":        {machine(8), "5", 2, "4 5"},
		"too few":                        {machine(2), "", 3, "0 1"},
	} {
		got := Pick(test.available, strings.Fields(test.required), test.size)
		if slices.Sort(got); strings.Join(got, " ") != test.want {
			t.Errorf("%s: picked %v, want %s", name, got, test.want)
		}
	}
}

func TestPickGivesDistinctCardsWithTheRequiredAmongThem(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		gpus := machine(rapid.IntRange(1, 24).Draw(t, "count"))
		size := rapid.IntRange(1, len(gpus)).Draw(t, "size")
		var required []string
		for _, i := range rapid.SliceOfNDistinct(rapid.IntRange(0, len(gpus)-1), 0, size, rapid.ID).Draw(t, "required") {
			required = append(required, gpus[i].ID)
		}
		got := slices.Compact(slices.Sorted(slices.Values(Pick(gpus, required, size))))
		if len(got) != size || slices.ContainsFunc(required, func(id string) bool { return !slices.Contains(got, id) }) {
			t.Fatalf("picked %v", got)
		}
	})
}
