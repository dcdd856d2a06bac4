package distro

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

func FuzzSystemNames(f *testing.F) {
	f.Add("rhel9.6")
	f.Add("Red Hat Enterprise Linux CoreOS 9.6.20250523-0 (Plow)")
	f.Fuzz(func(t *testing.T, name string) {
		if named, err := PlatformNamed(name, ""); err == nil && named.OSID+named.OSVersion != name {
			t.Errorf("it is read as %+v", named)
		}
		if found := PlatformOf(&corev1.NodeSystemInfo{OSImage: name}); strings.Trim(found.OSVersion, "0123456789.") != "" {
			t.Errorf("it is read as %+v", found)
		}
	})
}
