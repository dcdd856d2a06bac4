package cri

import (
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"testing"

	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/gpuwright/gpuwright/internal/node/host/hosttest"
)

// realConfig returns the "config" of a real containerd's answer to Status.
func realConfig(t *testing.T, version string) string {
	t.Helper()
	content, err := os.ReadFile("testdata/containerd-" + version + ".json")
	var answer struct {
		Status struct{ Info map[string]string }
	}
	if err != nil || json.Unmarshal(content, &answer) != nil || answer.Status.Info["config"] == "" {
		t.Fatalf("no config in the answer of %s (%v)", version, err)
	}
	return answer.Status.Info["config"]
}

func answer(h *hosttest.Host, name, version, config string, handlers ...string) *Runtime {
	status := &runtimeapi.StatusResponse{Info: map[string]string{"config": config}}
	for _, handler := range handlers {
		status.RuntimeHandlers = append(status.RuntimeHandlers, &runtimeapi.RuntimeHandler{Name: handler})
	}
	return interpret(h.Root, &runtimeapi.VersionResponse{RuntimeName: name, RuntimeVersion: version}, status)
}

func TestCDIIsUsedOnlyWhereTheRuntimeSaysSo(t *testing.T) {
	turnedOn := strings.Replace(realConfig(t, "1.7.24"), `"enableCDI":false`, `"enableCDI":true`, 1)
	for _, test := range []struct{ name, version, config, dir, note string }{
		{"containerd", "1.6.20~ds1", realConfig(t, "1.6.20"), "", "does not support CDI"},
		{"containerd", "1.7.24~ds1", realConfig(t, "1.7.24"), "", "has CDI turned off"},
		{"containerd", "v1.7.24-k3s1", turnedOn, "/var/run/cdi", "has CDI on"},
		{"containerd", "1.7.1", turnedOn, "", "needs 1.7.16"},
		{"containerd", "2.1.9", realConfig(t, "2.1.9"), "/var/run/cdi", "has CDI on"},
		{"containerd", "2.4.2+unknown", realConfig(t, "2.4.2"), "/var/run/cdi", "has CDI on"},
		{"containerd", "2.1.0", `{"enableCDI": true, "cdiSpecDirs": ["/etc/cdi", "/opt/cdi"]}`, "/opt/cdi", "has CDI on"},
		{"containerd", "2.1.0", `not JSON`, "", "does not support CDI"},
		{"cri-o", "1.31.2", `{"sandboxImage": "pause"}`, "/var/run/cdi", "has CDI on"},
		{"docker", "28.2.2", `{"sandboxImage": "pause"}`, "", "does not support CDI"},
	} {
		if got := answer(hosttest.New(t), test.name, test.version, test.config); got.CDIDir != test.dir || !strings.Contains(got.CDINote, test.note) || got.NVIDIAHandler != "" {
			t.Errorf("%s %s gives %+v, want %q and %q", test.name, test.version, got, test.dir, test.note)
		}
	}
}

func TestHandlers(t *testing.T) {
	h := hosttest.New(t)
	h.Write("/opt/nvidia-container-runtime", "")
	h.Write("/etc/docker/daemon.json", "\ufeff"+`{"default-runtime": "nvidia", "runtimes": {"nvidia": {"path": "/opt/nvidia-container-runtime"}}}`)
	nvidiaAsRunc := strings.Replace(realConfig(t, "2.4.2"), `"BinaryName":""`, `"BinaryName":"/opt/nvidia-container-runtime"`, 1)
	noProgram := `{"containerd": {"defaultRuntimeName": "runc", "runtimes": {"runc": {}, "nvidia": {"options": {"BinaryName": "nvidia-container-runtime"}}}}}`
	for want, got := range map[string]*Runtime{
		"runc of [runc], NVIDIA's: ":                       answer(h, "containerd", "1.6.20", realConfig(t, "1.6.20")),
		"runc of [runc], NVIDIA's: runc":                   answer(h, "containerd", "2.4.2", nvidiaAsRunc, "", "runc"),
		"runc of [other runc], NVIDIA's: ":                 answer(h, "containerd", "2.4.2", noProgram, "other"),
		"crun of [crun], NVIDIA's: ":                       answer(h, "cri-o", "1.31.0", "{}", "", "crun"),
		" of [crun runc], NVIDIA's: ":                      answer(h, "cri-o", "1.31.0", "{}", "", "crun", "runc"),
		"crun of [crun runc], NVIDIA's: ":                  answer(h, "cri-o", "1.33.0", `{"crio": {"DefaultRuntime": "crun"}}`, "crun", "runc"),
		"docker of [docker nvidia runc], NVIDIA's: docker": answer(h, "docker", "28.2.2", "{}"),
	} {
		if got := fmt.Sprintf("%s of %v, NVIDIA's: %s", got.DefaultHandler, got.Handlers, got.NVIDIAHandler); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
