//go:build e2e

package e2e

import (
	"context"
	"crypto/rand"
	"errors"
	"net"
	"os"
	"os/signal"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/fsnotify/fsnotify"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
	cdi "tags.cncf.io/container-device-interface/specs-go"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
)

// nvidiaPlugin stands in for NVIDIA's device plugin 0.20.0. As cdi-plugin it has the operator's default, with whole GPUs,
// and as envvar-plugin its earlier one, with two time slices of each. As host-plugin it gives out devices and mounts, and so needs no toolkit.
type nvidiaPlugin struct {
	api.UnimplementedDevicePluginServer
	kind, socket string
	spec         *cdi.Spec
}

func (*nvidiaPlugin) GetDevicePluginOptions(context.Context, *api.Empty) (*api.DevicePluginOptions, error) {
	return &api.DevicePluginOptions{}, nil
}

func (p *nvidiaPlugin) idsOf(gpu *cdi.Device) []string {
	switch {
	case p.kind == "envvar-plugin":
		return []string{gpu.Name + "::0", gpu.Name + "::1"}
	case p.socket != nvidiaSocket: // as Google's plugin
		return []string{path.Base(gpu.ContainerEdits.DeviceNodes[0].Path)}
	}
	return []string{gpu.Name}
}

func (p *nvidiaPlugin) ListAndWatch(_ *api.Empty, stream grpc.ServerStreamingServer[api.ListAndWatchResponse]) error {
	list := &api.ListAndWatchResponse{}
	for _, gpu := range p.spec.Devices {
		for _, id := range p.idsOf(&gpu) {
			list.Devices = append(list.Devices, &api.Device{ID: id, Health: api.Healthy})
		}
	}
	err := stream.Send(list)
	<-stream.Context().Done()
	return err
}

func (p *nvidiaPlugin) Allocate(_ context.Context, request *api.AllocateRequest) (*api.AllocateResponse, error) {
	response := &api.AllocateResponse{}
	for _, container := range request.GetContainerRequests() {
		var uuids []string
		for _, gpu := range p.spec.Devices {
			if slices.ContainsFunc(p.idsOf(&gpu), func(id string) bool { return slices.Contains(container.GetDevicesIds(), id) }) {
				uuids = append(uuids, gpu.Name)
			}
		}
		response.ContainerResponses = append(response.ContainerResponses, p.answer(uuids))
	}
	return response, nil
}

func (p *nvidiaPlugin) answer(uuids []string) *api.ContainerAllocateResponse {
	answer := &api.ContainerAllocateResponse{}
	if p.kind == "cdi-plugin" {
		var names []string
		for _, uuid := range uuids {
			names = append(names, nvidiaKind+"="+uuid)
			answer.CdiDevices = append(answer.CdiDevices, &api.CDIDevice{Name: nvidiaKind + "=" + uuid})
		}
		answer.Annotations = map[string]string{"cdi.k8s.io/nvidia-device-plugin_" + strings.ToLower(rand.Text()): strings.Join(names, ",")}
		return answer
	}
	answer.Envs = map[string]string{visibleDevices: strings.Join(uuids, ",")}
	for _, node := range nodesOf(p.spec, uuids) {
		answer.Devices = append(answer.Devices, &api.DeviceSpec{ContainerPath: node.Path, HostPath: node.HostPath, Permissions: "rw"})
	}
	if p.kind == "host-plugin" {
		for _, mount := range p.spec.ContainerEdits.Mounts {
			answer.Mounts = append(answer.Mounts, &api.Mount{ContainerPath: mount.ContainerPath, HostPath: mount.HostPath, ReadOnly: true})
		}
	}
	return answer
}

// serve starts again when the kubelet makes its socket, and at a hangup. Like the real one, it does not notice that the kubelet has dropped it.
func (p *nvidiaPlugin) serve() error {
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		return err
	}
	if err := watcher.Add(api.DevicePluginPath); err != nil {
		return err
	}
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, syscall.SIGHUP, syscall.SIGTERM)
	for {
		server := grpc.NewServer()
		if err := p.register(server); err != nil {
			return err // the real one tries again after 30 s
		}
		var received os.Signal
		for received == nil {
			select {
			case received = <-signals:
			case event := <-watcher.Events:
				if event.Name == api.KubeletSocket && event.Has(fsnotify.Create) {
					received = syscall.SIGHUP
				}
			}
		}
		if server.Stop(); received == syscall.SIGTERM { // which removes the socket
			return nil
		}
	}
}

func (p *nvidiaPlugin) register(server *grpc.Server) error {
	socket := path.Join(api.DevicePluginPath, p.socket)
	_ = os.Remove(socket)
	listener, err := new(net.ListenConfig).Listen(context.Background(), "unix", socket)
	kubelet, dialErr := grpc.NewClient("unix://"+api.KubeletSocket, grpc.WithTransportCredentials(insecure.NewCredentials()))
	if err := errors.Join(err, dialErr); err != nil {
		return err
	}
	defer func() { _ = kubelet.Close() }()
	api.RegisterDevicePluginServer(server, p)
	go func() { _ = server.Serve(listener) }()
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Second)
	defer cancel()
	_, err = api.NewRegistrationClient(kubelet).Register(ctx, &api.RegisterRequest{Version: api.Version, Endpoint: p.socket, ResourceName: v1alpha1.ResourceGPU}, grpc.WaitForReady(true))
	return err
}
