package imagename

import (
	"testing"
)

func FuzzParse(f *testing.F) {
	f.Add("nvcr.io/nvidia/driver:580-ubuntu24.04")
	f.Add("[::1]:5000/a/b__c@sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef")
	f.Fuzz(func(t *testing.T, image string) {
		name, err := Parse(image)
		if err != nil {
			return
		}
		const mirror = "mirror.example.com/gpu"
		moved := name.In(mirror)
		if again, err := Parse(moved.String()); name.String() != image || err != nil || again != moved || moved.In(mirror) != moved {
			t.Errorf("it reads as %+v, and in a mirror as %+v (%v)", name, again, err)
		}
	})
}
