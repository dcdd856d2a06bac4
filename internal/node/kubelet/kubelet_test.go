package kubelet

import (
	"context"
	"fmt"
	"os"
	"testing"

	"google.golang.org/grpc"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/node/cri"
	"github.com/gpuwright/gpuwright/internal/node/host/hosttest"
)

type fakeRuntime struct {
	runtimeapi.UnimplementedRuntimeServiceServer
	podUID string
}

func (*fakeRuntime) Version(context.Context, *runtimeapi.VersionRequest) (*runtimeapi.VersionResponse, error) {
	return &runtimeapi.VersionResponse{RuntimeName: "containerd", RuntimeVersion: "2.1.0"}, nil
}

func (*fakeRuntime) Status(context.Context, *runtimeapi.StatusRequest) (*runtimeapi.StatusResponse, error) {
	return &runtimeapi.StatusResponse{}, nil
}

func (f *fakeRuntime) ListPodSandbox(_ context.Context, request *runtimeapi.ListPodSandboxRequest) (*runtimeapi.ListPodSandboxResponse, error) {
	if request.GetFilter().GetLabelSelector()["io.kubernetes.pod.uid"] != f.podUID {
		return &runtimeapi.ListPodSandboxResponse{}, nil
	}
	return &runtimeapi.ListPodSandboxResponse{Items: []*runtimeapi.PodSandbox{{}}}, nil
}

func serve(t *testing.T, h *hosttest.Host, socket, podUID string) {
	t.Helper()
	listener := h.Listen(socket)
	server := grpc.NewServer()
	runtimeapi.RegisterRuntimeServiceServer(server, &fakeRuntime{podUID: podUID})
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
}

func ask(t *testing.T, h *hosttest.Host, podUID string) (*cri.Runtime, error) {
	return Find(h.Root, &v1alpha1.HostOverrides{}, nil).AskRuntime(t.Context(), RuntimeSearch{PodUID: podUID})
}

func TestTheKubeletsDirectoriesAreFoundAndKeptWhileItIsAway(t *testing.T) {
	h := hosttest.New(t)
	h.Mkdir("/data/node/pods")
	h.Listen("/data/node/pod-resources/kubelet.sock")
	h.Listen("/data/plugins/device-plugins/kubelet.sock")
	h.Listen("/data/exporter/pod-resources/kubelet.sock") // with no pods beside it
	found := Find(h.Root, &v1alpha1.HostOverrides{}, nil)
	h.Remove("/proc/1")
	if got := Find(h.Root, &v1alpha1.HostOverrides{}, found).Kubelet; got != (v1alpha1.Kubelet{RootDir: "/data/node", DevicePluginDir: "/data/plugins/device-plugins"}) {
		t.Errorf("found %+v", got)
	}
	if got := Find(h.Root, &v1alpha1.HostOverrides{KubeletRootDir: "/mine"}, nil).Kubelet; got != (v1alpha1.Kubelet{RootDir: "/mine", DevicePluginDir: DevicePluginDir}) {
		t.Errorf("with an override, found %+v", got)
	}
}

func TestTheKubeletsRuntimeIsFound(t *testing.T) {
	for name, cmdline := range map[string]string{
		"by flag":        "kubelet\x00--container-runtime-endpoint=unix:///moved/cri.sock\x00",
		"by config file": "kubelet\x00--config\x00/etc/kubelet.yaml\x00",
	} {
		h := hosttest.New(t)
		h.Listen("/odd/device-plugins/kubelet.sock")
		h.Write(fmt.Sprintf("/proc/%d/cmdline", os.Getpid()), cmdline)
		h.Write("/etc/kubelet.yaml", "\ufeff# edited\r\nkind: KubeletConfiguration\r\ncontainerRuntimeEndpoint: unix:///moved/cri.sock\r\n")
		serve(t, h, "/moved/cri.sock", "")
		serve(t, h, "/run/containerd/containerd.sock", "")
		if got, err := ask(t, h, ""); err != nil || got.Socket != "/moved/cri.sock" {
			t.Errorf("%s: found %+v, %v", name, got, err)
		}
	}
}

func TestARuntimeThatDoesNotRunUsIsNotBelieved(t *testing.T) {
	h := hosttest.New(t)
	serve(t, h, "/run/crio/crio.sock", "another")
	if got, err := ask(t, h, "ours"); err == nil {
		t.Errorf("believed %+v", got)
	}
	serve(t, h, "/run/containerd/containerd.sock", "ours")
	got, err := ask(t, h, "ours")
	if err != nil || got.Socket != "/run/containerd/containerd.sock" || got.Restarted(h.Root) {
		t.Fatalf("found %+v, %v", got, err)
	}
	if h.Remove(got.Socket); !got.Restarted(h.Root) {
		t.Error("a runtime that has gone passes for unchanged")
	}
}
