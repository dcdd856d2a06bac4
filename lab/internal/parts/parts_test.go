package parts

import (
	"fmt"
	"strings"
	"testing"

	"github.com/gpuwright/gpuwright/lab/internal/spec"
)

func TestPickMirror(t *testing.T) {
	for targets, want := range map[string]string{
		"Debian-Security http://m.example/security/\nDebian http://m.example/debian/\n": "http://m.example/debian",
		"Ubuntu http://m.example/ubuntu/\n":                                             defaultMirror,
		"Debian mirror+file:/etc/apt/mirrors/debian.list/\n":                            defaultMirror,
		"": defaultMirror,
	} {
		if got := pickMirror(targets); got != want {
			t.Errorf("%q: got %s, want %s", targets, got, want)
		}
	}
}

func TestKubernetesModuleHasTheVersionThatItIsStampedWith(t *testing.T) {
	release, err := spec.ParseKubernetes("", false)
	if err != nil {
		t.Fatal(err)
	}
	for _, want := range []string{
		"k8s.io/kubernetes v" + release.String(),
		fmt.Sprintf("=> k8s.io/apiserver v0.%d.%d", release.Minor, release.Patch),
	} {
		if !strings.Contains(kubernetesMod, want) {
			t.Errorf("modules/kubernetes.mod lacks %q", want)
		}
	}
}
