package imagename

import (
	"testing"

	"github.com/distribution/reference"
)

func FuzzParse(f *testing.F) {
	f.Add("nvcr.io/nvidia/driver:580-ubuntu24.04")
	f.Add("[::1]:5000/a/b__c@sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef")
	f.Fuzz(func(t *testing.T, image string) {
		name, err := Parse(image)
		const mirror = "mirror.example.com/gpu"
		if err != nil || len(mirror+name.Path) >= reference.RepositoryNameTotalLengthMax {
			return
		}
		moved := name.In(mirror)
		if again, err := Parse(moved.String()); name.String() != image || err != nil || again != moved || moved.In(mirror) != moved {
			t.Errorf("it reads as %+v, and in a mirror as %+v (%v)", name, again, err)
		}
	})
}
