package hardware

import (
	"cmp"
	"slices"
	"testing"
)

func TestEveryLayoutHasDistinctIdentitiesAndGPUsInPCIOrder(t *testing.T) {
	for model := range models {
		for count := 1; count <= MaxGPUs; count++ {
			spec := slices.Repeat(Spec{model}, count)
			machine := NewMachine("a", spec)
			var identities []string
			for _, device := range machine.Devices {
				identities = append(identities, device.Address.String())
			}
			for _, gpu := range slices.Concat(machine.GPUs, NewMachine("b", spec).GPUs) {
				identities = append(identities, gpu.UUID, gpu.Serial)
			}
			if len(slices.Compact(slices.Sorted(slices.Values(identities)))) != len(identities) {
				t.Errorf("%v repeats an identity: %v", spec, identities)
			}
			byBus := func(a, b GPU) int { return cmp.Compare(a.Address.Bus, b.Address.Bus) }
			if len(machine.GPUs) != count || !slices.IsSortedFunc(machine.GPUs, byBus) {
				t.Errorf("%v has GPUs %v", spec, machine.GPUs)
			}
		}
	}
}
