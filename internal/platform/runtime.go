package platform

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/gpuwright/gpuwright/internal/host"
)

const runtimeTimeout = 5 * time.Second

// Runtime is what a container runtime says about itself.
type Runtime struct {
	Name, Version, Socket string
	// CDIDir is where the runtime would read our CDI spec. It is empty when CDI cannot be used.
	CDIDir string
	// CDINote says why CDI can or cannot be used.
	CDINote string
	// NVIDIAHandler names the default handler if that is NVIDIA's, which gives GPUs to any image that asks.
	NVIDIAHandler string

	socketMade time.Time
}

// Restarted reports whether the runtime has started again since it was asked, perhaps with other settings.
func (r *Runtime) Restarted(root host.Root) bool {
	return !socketMade(root, r.Socket).Equal(r.socketMade)
}

func socketMade(root host.Root, socket string) time.Time {
	info, err := root.Stat(socket)
	if err != nil {
		return time.Time{}
	}
	return info.ModTime()
}

// AskRuntime finds the kubelet's runtime and asks it over CRI. A socket that exists proves nothing,
// so where podUID is given only the runtime that runs that pod is believed.
func AskRuntime(ctx context.Context, root host.Root, podUID string) (*Runtime, error) {
	var tried []string
	var failures []error
	for _, socket := range append(kubeletSockets(root), usualSockets...) {
		if slices.Contains(tried, socket) || !root.Exists(socket) {
			continue
		}
		tried = append(tried, socket)
		runtime, err := askSocket(ctx, root, socket, podUID)
		if err == nil {
			return runtime, nil
		}
		failures = append(failures, fmt.Errorf("%s: %w", socket, err))
	}
	if len(failures) == 0 {
		return nil, errors.New("no CRI socket was found, through the kubelet or in the usual places")
	}
	return nil, errors.Join(failures...)
}

func askSocket(ctx context.Context, root host.Root, socket, podUID string) (*Runtime, error) {
	path, err := root.Path(socket)
	if err != nil {
		return nil, err
	}
	made := socketMade(root, socket)
	conn, err := grpc.NewClient("unix://"+path, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err != nil {
		return nil, err
	}
	defer func() { _ = conn.Close() }()
	ctx, cancel := context.WithTimeout(ctx, runtimeTimeout)
	defer cancel()

	client := cri.NewRuntimeServiceClient(conn)
	if podUID != "" {
		filter := &cri.PodSandboxFilter{LabelSelector: map[string]string{"io.kubernetes.pod.uid": podUID}}
		pods, err := client.ListPodSandbox(ctx, &cri.ListPodSandboxRequest{Filter: filter})
		if err != nil {
			return nil, err
		}
		if len(pods.GetItems()) == 0 {
			return nil, errors.New("it does not run this node's pods")
		}
	}
	version, err := client.Version(ctx, &cri.VersionRequest{})
	if err != nil {
		return nil, err
	}
	status, err := client.Status(ctx, &cri.StatusRequest{Verbose: true})
	if err != nil {
		return nil, err
	}
	runtime := interpret(version.GetRuntimeName(), version.GetRuntimeVersion(), status.GetInfo()["config"])
	runtime.Socket, runtime.socketMade = socket, made
	return runtime, nil
}
