package node

import (
	"path"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/gpuwright/gpuwright/lab/internal/spec"
)

func TestRenderTemplates(t *testing.T) {
	const (
		kubelet    = "var/lib/kubelet/config.yaml"
		containerd = "etc/containerd/config.toml"
		proxy      = "etc/kube-proxy/config.yaml"
	)
	for _, test := range []struct {
		node       string
		minor      int
		has, lacks map[string]string
	}{
		{
			node: "n1", minor: 37,
			has: map[string]string{
				kubelet:                             "cgroupDriver: systemd\nfailCgroupV1: false\n",
				containerd:                          "SystemdCgroup = true",
				"etc/cni/net.d/10-lab.conflist":     `"subnet": "10.78.3.0/24"`,
				"var/lib/kubelet/kubeadm-flags.env": "--node-ip=10.77.0.13",
			},
			lacks: map[string]string{proxy: "featureGates", containerd: "cdi"},
		},
		{
			node: "n1:cgroup-driver=cgroupfs", minor: 30,
			has:   map[string]string{kubelet: "cgroupDriver: cgroupfs", containerd: "SystemdCgroup = false", proxy: "NFTablesProxyMode: true"},
			lacks: map[string]string{kubelet: "failCgroupV1"},
		},
	} {
		t.Run(test.node, func(t *testing.T) {
			specs, err := spec.ParseNodes([]string{test.node})
			if err != nil {
				t.Fatal(err)
			}
			rendered, err := Node{Spec: specs[0], Slot: 3, Kubernetes: spec.Kubernetes{Minor: test.minor}}.renderTemplates()
			if err != nil {
				t.Fatal(err)
			}
			for name, text := range test.has {
				if !strings.Contains(rendered[name], text) {
					t.Errorf("%s lacks %q:\n%s", name, text, rendered[name])
				}
			}
			for name, text := range test.lacks {
				if strings.Contains(rendered[name], text) {
					t.Errorf("%s has %q:\n%s", name, text, rendered[name])
				}
			}
			for name, content := range rendered {
				if ext := path.Ext(name); ext == ".yaml" || ext == ".conflist" {
					if _, err := yaml.YAMLToJSONStrict([]byte(content)); err != nil {
						t.Errorf("%s: %v", name, err)
					}
				}
			}
		})
	}
}
