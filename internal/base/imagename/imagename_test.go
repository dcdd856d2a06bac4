package imagename

import (
	"strings"
	"testing"
)

func TestWhatADriverPodPulls(t *testing.T) {
	byDigest := "quay.io/openshift/toolkit@sha256:" + strings.Repeat("a", 64)
	for _, test := range []struct{ image, mirror, want string }{
		{"nvcr.io/nvidia/driver:1", "", "nvcr.io/nvidia/driver:1"},
		{"nvcr.io/nvidia/driver:1", "m.example.com:5000", "m.example.com:5000/nvidia/driver:1"},
		{"nvcr.io/nvidia/driver:1", "m.example.com/a/b", "m.example.com/a/b/nvidia/driver:1"},
		{"m.example.com/a/own:1", "m.example.com/a", "m.example.com/a/own:1"},
		{"m.example.com/ab/own:1", "m.example.com/a", "m.example.com/a/ab/own:1"},
		{byDigest, "m.example.com", byDigest},
	} {
		if got := Pulled(test.image, test.mirror); got != test.want {
			t.Errorf("%s in %q is %s, want %s", test.image, test.mirror, got, test.want)
		}
	}
}

func TestOnlyWholeNamesAreTaken(t *testing.T) {
	for _, image := range []string{"", "driver:1", "nvidia/driver:1", "r.example.com/driver", "r.example.com/../x:1", "r.example.com/X:1", "me:hunter2@r.example.com/x:1"} {
		if _, err := Parse(image); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q gives %v", image, err)
		}
	}
}
