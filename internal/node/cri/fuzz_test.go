package cri

import (
	"strings"
	"testing"

	"github.com/gpuwright/gpuwright/internal/node/host/hosttest"
)

func FuzzRuntimeStatus(f *testing.F) {
	f.Add("containerd", "2.1.0", `{"enableCDI": true, "cdiSpecDirs": ["/etc/cdi"], "containerd": {"defaultRuntimeName": "a", "runtimes": {"a": {"options": {"BinaryName": "/b"}}}}}`)
	f.Add("cri-o", "1.33.0", `{"crio": {"CDISpecDirs": ["/run/cdi"], "Runtimes": {"crun": {"RuntimePath": "/usr/bin/crun"}}}}`)
	f.Add("docker", "28", `{"default-runtime": "nvidia", "runtimes": {"nvidia": {"path": "nvidia-container-runtime"}}}`)
	f.Fuzz(func(t *testing.T, name, version, config string) {
		h := hosttest.New(t)
		h.Write("/etc/docker/daemon.json", config)
		if runtime := answer(h, name, version, config); runtime.CDIDir != "" && (firstWithCDI[name] == nil || runtime.CDIOff) {
			t.Errorf("CDI is used with %+v", runtime)
		}
	})
}

func FuzzContainerID(f *testing.F) {
	f.Add("0::/kubepods/pod" + strings.Repeat("0", 32) + "/" + strings.Repeat("a", 64))
	f.Fuzz(func(t *testing.T, content string) {
		h := hosttest.New(t)
		h.Write("/proc/1/cgroup", content)
		if id := ContainerID(h.Root, 1); !strings.Contains(content, id) || id != "" && len(id) != 64 {
			t.Errorf("got %q", id)
		}
	})
}
