package platform

import (
	"context"
	"encoding/json"
	"net"
	"os"
	"path"
	"strings"
	"testing"

	"google.golang.org/grpc"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/gpuwright/gpuwright/internal/host/hosttest"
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
		if got := interpret(test.name, test.version, test.config); got.CDIDir != test.dir || !strings.Contains(got.CDINote, test.note) || got.NVIDIAHandler != "" {
			t.Errorf("%s %s gives %+v, want %q and %q", test.name, test.version, got, test.dir, test.note)
		}
	}
}

func TestADefaultNVIDIARuntimeIsNoticed(t *testing.T) {
	config := strings.Replace(realConfig(t, "2.4.2"), `"BinaryName":""`, `"BinaryName":"/usr/bin/nvidia-container-runtime"`, 1)
	if got := interpret("containerd", "2.4.2", config).NVIDIAHandler; got != "runc" {
		t.Errorf("the handler is %q", got)
	}
}

type fakeRuntime struct {
	cri.UnimplementedRuntimeServiceServer
	podUID string
}

func (*fakeRuntime) Version(context.Context, *cri.VersionRequest) (*cri.VersionResponse, error) {
	return &cri.VersionResponse{RuntimeName: "containerd", RuntimeVersion: "2.1.0"}, nil
}

func (*fakeRuntime) Status(context.Context, *cri.StatusRequest) (*cri.StatusResponse, error) {
	return &cri.StatusResponse{}, nil
}

func (f *fakeRuntime) ListPodSandbox(_ context.Context, request *cri.ListPodSandboxRequest) (*cri.ListPodSandboxResponse, error) {
	if request.GetFilter().GetLabelSelector()["io.kubernetes.pod.uid"] != f.podUID {
		return &cri.ListPodSandboxResponse{}, nil
	}
	return &cri.ListPodSandboxResponse{Items: []*cri.PodSandbox{{}}}, nil
}

func serve(t *testing.T, h *hosttest.Host, socket, podUID string) {
	t.Helper()
	h.Mkdir(path.Dir(socket))
	listener, err := new(net.ListenConfig).Listen(t.Context(), "unix", h.At(socket))
	if err != nil {
		t.Fatal(err)
	}
	server := grpc.NewServer()
	cri.RegisterRuntimeServiceServer(server, &fakeRuntime{podUID: podUID})
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
}

func TestTheKubeletsRuntimeIsFound(t *testing.T) {
	for name, cmdline := range map[string]string{
		"by flag":        "kubelet\x00--container-runtime-endpoint=unix:///moved/cri.sock\x00",
		"by config file": "kubelet\x00--config\x00/etc/kubelet.yaml\x00",
	} {
		h := hosttest.New(t)
		h.Write("/proc/7/comm", "kubelet\n")
		h.Write("/proc/7/cmdline", cmdline)
		h.Write("/etc/kubelet.yaml", "\ufeff# edited\r\nkind: KubeletConfiguration\r\ncontainerRuntimeEndpoint: unix:///moved/cri.sock\r\n")
		serve(t, h, "/moved/cri.sock", "")
		serve(t, h, "/run/containerd/containerd.sock", "")
		if got, err := AskRuntime(t.Context(), h.Root, ""); err != nil || got.Socket != "/moved/cri.sock" {
			t.Errorf("%s: found %+v, %v", name, got, err)
		}
	}
}

func TestARuntimeThatDoesNotRunUsIsNotBelieved(t *testing.T) {
	h := hosttest.New(t)
	serve(t, h, "/run/crio/crio.sock", "another")
	if got, err := AskRuntime(t.Context(), h.Root, "ours"); err == nil {
		t.Errorf("believed %+v", got)
	}
	serve(t, h, "/run/containerd/containerd.sock", "ours")
	got, err := AskRuntime(t.Context(), h.Root, "ours")
	if err != nil || got.Socket != "/run/containerd/containerd.sock" || got.Restarted(h.Root) {
		t.Fatalf("found %+v, %v", got, err)
	}
	if h.Remove(got.Socket); !got.Restarted(h.Root) {
		t.Error("a runtime that has gone passes for unchanged")
	}
}
