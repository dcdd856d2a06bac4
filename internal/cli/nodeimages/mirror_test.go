package nodeimages

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/gpuwright/gpuwright/internal/base/imagename"
)

var toolkit = "quay.io/openshift/dev@sha256:" + strings.Repeat("a", 64)

func TestEachRuntimesConfiguration(t *testing.T) {
	var images []imagename.Name
	for _, image := range []string{"localhost/gpuwright:1", "nvcr.io/nvidia/driver:1", "nvcr.io/nvidia/driver:2", toolkit} {
		name, _ := imagename.Parse(image)
		images = append(images, name)
	}
	const hosts = "[host.\"https://m.example.com/v2/gpu\"]\n  capabilities = [\"pull\", \"resolve\"]\n  ca = \"/ca.crt\"\n  override_path = true\n"
	for runtime, want := range map[string][]File{
		"containerd": {
			{"/etc/containerd/certs.d/m.example.com/hosts.toml", "[host.\"https://m.example.com\"]\n  capabilities = [\"pull\", \"resolve\"]\n  ca = \"/ca.crt\"\n"},
			{"/etc/containerd/certs.d/nvcr.io/hosts.toml", hosts}, {"/etc/containerd/certs.d/quay.io/hosts.toml", hosts},
		},
		"rke2": {{"/etc/rancher/rke2/registries.yaml", `configs:
  m.example.com:
    tls:
      ca_file: /ca.crt
mirrors:
  nvcr.io:
    endpoint:
    - https://m.example.com
    rewrite:
      ^nvidia/driver$: gpu/nvidia/driver
  quay.io:
    endpoint:
    - https://m.example.com
    rewrite:
      ^openshift/dev$: gpu/openshift/dev
`}},
		"openshift": {{Content: `---
apiVersion: config.openshift.io/v1
kind: ImageDigestMirrorSet
metadata:
  name: gpuwright
spec:
  imageDigestMirrors:
  - mirrors:
    - m.example.com/gpu/nvidia/driver
    source: nvcr.io/nvidia/driver
  - mirrors:
    - m.example.com/gpu/openshift/dev
    source: quay.io/openshift/dev
`}, {Content: `---
apiVersion: config.openshift.io/v1
kind: ImageTagMirrorSet
metadata:
  name: gpuwright
spec:
  imageTagMirrors:
  - mirrors:
    - m.example.com/gpu/nvidia/driver
    source: nvcr.io/nvidia/driver
`}},
	} {
		got, err := Configure(runtime, Mirror{"m.example.com/gpu", "/ca.crt"}, images)
		if diff := cmp.Diff(want, got); err != nil || diff != "" {
			t.Errorf("%s: %v\n%s", runtime, err, diff)
		}
	}
}
