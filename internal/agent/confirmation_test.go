package agent

import (
	"context"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	podresources "k8s.io/kubelet/pkg/apis/podresources/v1"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/model/readiness"
	"github.com/gpuwright/gpuwright/internal/node/kubelet"
)

// busyKubelet has no healthy device until it has caught up.
type busyKubelet struct {
	podresources.UnimplementedPodResourcesListerServer
	caughtUp atomic.Bool
}

func (k *busyKubelet) GetAllocatableResources(context.Context, *podresources.AllocatableResourcesRequest) (*podresources.AllocatableResourcesResponse, error) {
	answer := &podresources.AllocatableResourcesResponse{}
	if k.caughtUp.Load() {
		answer.Devices = []*podresources.ContainerDevices{{ResourceName: v1alpha1.ResourceGPU, DeviceIds: []string{"GPU-1"}}}
	}
	return answer, nil
}

func TestAPauseEndsOnlyOnceTheKubeletHasTheDevices(t *testing.T) {
	f, busy, server := newFixture(t, 1), &busyKubelet{}, grpc.NewServer()
	podresources.RegisterPodResourcesListerServer(server, busy)
	listener := f.Listen("/var/lib/kubelet/pod-resources/" + kubelet.KubeletSocket)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	a := f.agent
	a.kubelet.Store(kubelet.Find(f.Root, &v1alpha1.HostOverrides{}, nil))
	a.link.node.Store(&v1alpha1.GPUNode{Status: v1alpha1.GPUNodeStatus{PauseRequest: &v1alpha1.PauseRequest{ID: "p"}}})
	a.showing.Lock()
	defer a.showing.Unlock()
	sent := readiness.Counts{v1alpha1.ResourceGPU: 1}

	if a.kubeletConfirms("p", sent) {
		t.Error("the pause ends before the kubelet has the GPU")
	}
	if busy.caughtUp.Store(true); !a.kubeletConfirms("p", sent) {
		t.Error("the pause outlasts the kubelet's catching up")
	}
	none := readiness.Counts{v1alpha1.ResourceGPU: 0}
	if a.kubeletConfirms("p", none) {
		t.Error("the pause ends while the kubelet still has a GPU that was taken away")
	}
	if busy.caughtUp.Store(false); a.kubeletConfirms("p", none) {
		t.Error("the pause ends while the kubelet may still be writing its old count to the Node")
	}
	if a.confirming.agreedAt = time.Now().Add(-kubeletWriteLag); !a.kubeletConfirms("p", none) {
		t.Error("the pause outlasts the kubelet's write")
	}
	if a.confirming.began = time.Now().Add(-time.Minute); !a.kubeletConfirms("p", sent) {
		t.Error("a kubelet that never agrees holds the pause up")
	}
}
