package v1alpha1

import "testing"

func TestMatch(t *testing.T) {
	gpu := &GPU{Index: 1, PCIAddress: "0000:3b:00.0", GPUIdentity: GPUIdentity{UUID: "GPU-ab12", Product: "NVIDIA A100 80GB PCIe"}}
	for name, test := range map[string]struct {
		match *GPUMatch
		want  bool
	}{
		"no match takes all":        {nil, true},
		"index":                     {&GPUMatch{Indices: []int32{0, 1}}, true},
		"other index":               {&GPUMatch{Indices: []int32{0}}, false},
		"UUID in any case":          {&GPUMatch{UUIDs: []string{"GPU-AB12"}}, true},
		"address from nvidia-smi":   {&GPUMatch{PCIAddresses: []string{"00000000:3B:00.0"}}, true},
		"address in another domain": {&GPUMatch{PCIAddresses: []string{"00010000:3B:00.0"}}, false},
		"glob":                      {&GPUMatch{Product: "*a100*"}, true},
		"product as in the label":   {&GPUMatch{Product: "NVIDIA-A100-80GB-PCIe"}, true},
		"a part is not the whole":   {&GPUMatch{Product: "A100"}, false},
		"every field must hold":     {&GPUMatch{Indices: []int32{1}, Product: "*H100*"}, false},
	} {
		if got := test.match.Matches(gpu); got != test.want {
			t.Errorf("%s: got %t", name, got)
		}
	}
	if got := RuleFor([]GPURule{{Match: &GPUMatch{Indices: []int32{0}}}, {}, {Hidden: true}}, gpu); got != 1 {
		t.Errorf("rule %d was taken, want the first that matches", got)
	}
}
