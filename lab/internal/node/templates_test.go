package node

import (
	"path"
	"strings"
	"testing"

	"github.com/BurntSushi/toml"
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
		{
			node: "n1:distro=charmed,default-runtime=nvidia", minor: 34,
			has: map[string]string{containerd: `default_runtime_name = "nvidia"`},
		},
		{
			node: "n1:distro=gke,gpus=1xT4", minor: 34,
			has: map[string]string{"etc/systemd/system/kubelet.service": "cloud.google.com/gke-accelerator=nvidia-tesla-t4"},
		},
		{
			node: "n1:distro=talos,driver=none", minor: 34,
			has:   map[string]string{"etc/cri/conf.d/cri.toml": `cdi_spec_dirs = ["/run/cdi"]`},
			lacks: map[string]string{"etc/cri/conf.d/cri.toml": "nvidia"},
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
		})
	}
}

func TestEveryDistributionHasWellFormedFiles(t *testing.T) {
	for _, distro := range spec.Distros() {
		if _, ok := layouts[distro]; !ok {
			t.Errorf("%s has no layout", distro)
		}
		for _, release := range []spec.Kubernetes{{Minor: 30}, {Minor: 37}} {
			n := Node{Spec: spec.Node{Distro: distro, DefaultRuntime: spec.RuntimeNVIDIA}.For(release), Kubernetes: release}
			rendered, err := n.renderTemplates()
			if err != nil {
				t.Fatalf("%s: %v", distro, err)
			}
			for name, content := range rendered {
				var err error
				switch ext := path.Ext(name); {
				case ext == ".toml":
					_, err = toml.Decode(content, new(map[string]any))
				case ext == ".yaml" || ext == ".json" || ext == ".conflist" || strings.HasPrefix(content, "apiVersion"):
					_, err = yaml.YAMLToJSONStrict([]byte(content))
				}
				if err != nil {
					t.Errorf("%s in %s: %s: %v", distro, release, name, err)
				}
			}
		}
	}
}
