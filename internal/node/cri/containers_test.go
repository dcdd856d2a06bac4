package cri

import (
	"strings"
	"testing"

	"github.com/gpuwright/gpuwright/internal/node/host/hosttest"
)

func TestContainerID(t *testing.T) {
	id, h := strings.Repeat("0a", 32), hosttest.New(t)
	for cgroup, want := range map[string]string{
		"0::/../../kubepods-besteffort-pod1c2e3f4a_1111_2222_3333_444455556666.slice/cri-containerd-" + id + ".scope":    id,
		"0::/kubepods.slice/kubepods-pod1c2e3f4a_1111_2222_3333_444455556666.slice/crio-" + id + ".scope/container":      id,
		"12:rdma:/\n11:devices:/kubepods/burstable/pod1c2e3f4a-1111-2222-3333-444455556666/" + id:                        id,
		"0::/docker/" + strings.Repeat("f", 64) + "/kubepods/pod" + strings.Repeat("1", 32) + "/docker-" + id + ".scope": id,
		"0::/system.slice/docker-" + id + ".scope":                                                                       "",
		"0::/user.slice": "",
	} {
		if h.Write("/proc/7/cgroup", cgroup); ContainerID(h.Root, 7) != want {
			t.Errorf("%q gives %q", cgroup, ContainerID(h.Root, 7))
		}
	}
}
