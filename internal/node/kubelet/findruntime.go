package kubelet

import (
	"context"
	"errors"
	"fmt"
	"iter"
	"slices"
	"strings"

	"github.com/gpuwright/gpuwright/internal/model/distro"
	"github.com/gpuwright/gpuwright/internal/node/cri"
)

// RuntimeSearch says how to tell the kubelet's runtime.
type RuntimeSearch struct {
	// PodUID is a pod of this kubelet's. A socket that exists proves nothing, so only a runtime that runs it is believed.
	// Without it, one that runs any pod is preferred.
	PodUID string
	// Only is a socket to ask and no other. Earlier is one to ask first.
	Only, Earlier string
}

// AskRuntime finds the kubelet's runtime and asks it over CRI.
func (k *Kubelet) AskRuntime(ctx context.Context, search RuntimeSearch) (*cri.Runtime, error) {
	var tried []string
	var failures []error
	var idle *cri.Runtime
	for socket := range k.candidates(ctx, search) {
		socket = strings.TrimPrefix(socket, "unix://")
		if socket == "" || slices.Contains(tried, socket) || search.Only == "" && !k.root.Exists(socket) {
			continue
		}
		tried = append(tried, socket)
		runtime, err := cri.Ask(ctx, k.root, socket, search.PodUID)
		if err == nil {
			return runtime, nil
		}
		if idle == nil && search.PodUID == "" {
			idle = runtime
		}
		failures = append(failures, fmt.Errorf("%s: %w", socket, err))
	}
	if idle != nil {
		return idle, nil
	}
	if len(failures) == 0 {
		return nil, errors.New("no CRI socket was found, through the kubelet or in the usual places")
	}
	return nil, errors.Join(failures...)
}

// candidates looks into the kubelet only when the earlier socket has failed.
func (k *Kubelet) candidates(ctx context.Context, search RuntimeSearch) iter.Seq[string] {
	if search.Only != "" {
		return slices.Values([]string{search.Only})
	}
	return func(yield func(string) bool) {
		if yield(search.Earlier) {
			slices.Values(append(k.runtimeSockets(ctx), distro.Sockets()...))(yield)
		}
	}
}
