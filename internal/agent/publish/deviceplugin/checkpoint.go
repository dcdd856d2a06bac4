package deviceplugin

import (
	"errors"
	"fmt"
	"slices"

	"google.golang.org/protobuf/proto"
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/gpuwright/gpuwright/internal/node/host"
	"github.com/gpuwright/gpuwright/internal/node/kubelet"
)

var errNotInCheckpoint = errors.New("the kubelet's checkpoint does not list it")

// recordedAnswer reads the answer that the kubelet will replay from where the kubelet keeps it.
// A copy of our own could disagree after a crash, and would miss the answers of an earlier plugin.
func recordedAnswer(root host.Root, dir string, ids []string) (*api.ContainerAllocateResponse, error) {
	allocations, err := kubelet.ReadCheckpoint(root, dir)
	if err != nil {
		return nil, err
	}
	at := slices.IndexFunc(allocations, func(a kubelet.Allocation) bool { return slices.Equal(a.IDs, slices.Sorted(slices.Values(ids))) })
	if at < 0 {
		return nil, errNotInCheckpoint
	}
	answer := &api.ContainerAllocateResponse{}
	if err := proto.Unmarshal(allocations[at].Answer, answer); err != nil {
		return nil, fmt.Errorf("reading the kubelet's checkpoint: %w", err)
	}
	return answer, nil
}

// MayBeAssigned reports whether the kubelet has given a device to a pod, which may have ended, or cannot rule that out.
func MayBeAssigned(root host.Root, dir, uuid string) bool {
	allocations, err := kubelet.ReadCheckpoint(root, dir)
	return err != nil || slices.ContainsFunc(allocations, func(a kubelet.Allocation) bool { return slices.Contains(uuidsOf(a.IDs), uuid) })
}
