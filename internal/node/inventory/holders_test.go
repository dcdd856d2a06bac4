package inventory

import (
	"context"
	"net"
	"path"
	"testing"

	"google.golang.org/grpc"
	podresources "k8s.io/kubelet/pkg/apis/podresources/v1"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/node/cri"
	"github.com/gpuwright/gpuwright/internal/node/host/hosttest"
	"github.com/gpuwright/gpuwright/internal/node/kubelet"
)

func TestACardIsNotFreeWhileItsHolderIsUnknown(t *testing.T) {
	h := hosttest.New(t)
	h.Write(path.Join(kubelet.DevicePluginDir, "kubelet_internal_checkpoint"),
		`{"Data": {"PodDeviceEntries": [{"PodUID": "1", "ContainerName": "main", "ResourceName": "nvidia.com/gpu", "DeviceIDs": {"0": ["GPU-a"]}}]}}`)
	found := kubelet.Find(h.Root, &v1alpha1.HostOverrides{}, nil)
	servePodResources(t, h.Listen(path.Join(found.RootDir, "pod-resources", kubelet.KubeletSocket)))

	for uuid, wantError := range map[string]bool{"GPU-a": true, "GPU-b": false} {
		s := &Survey{Kubelet: found, Runtime: &cri.Runtime{}, Cards: []Card{{GPU: v1alpha1.GPU{GPUIdentity: v1alpha1.GPUIdentity{UUID: uuid}}}}}
		s.Runtime.Socket = "/run/silent.sock"
		if holders, err := s.Holders(t.Context()); len(holders) > 0 || (err != nil) != wantError {
			t.Errorf("%s: got %v and the error %v", uuid, holders, err)
		}
	}
}

// startingKubelet lists no pods yet.
type startingKubelet struct {
	podresources.UnimplementedPodResourcesListerServer
}

func (startingKubelet) List(context.Context, *podresources.ListPodResourcesRequest) (*podresources.ListPodResourcesResponse, error) {
	return &podresources.ListPodResourcesResponse{}, nil
}

func servePodResources(t *testing.T, listener net.Listener) {
	t.Helper()
	server := grpc.NewServer()
	podresources.RegisterPodResourcesListerServer(server, startingKubelet{})
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
}
