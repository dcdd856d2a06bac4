package kubelet

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"syscall"
	"time"

	"google.golang.org/grpc"
	"k8s.io/apimachinery/pkg/util/wait"
	deviceplugin "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/node/host"
	"github.com/gpuwright/gpuwright/internal/node/localgrpc"
)

// PluginSocket names gpuwright's socket for a resource, in the device plugin directory. A socket's path has to be short.
func PluginSocket(resource string) string {
	if resource == v1alpha1.ResourceGPU {
		return v1alpha1.AppName + ".sock"
	}
	return v1alpha1.AppName + "-" + v1alpha1.Fingerprint(resource) + ".sock"
}

// IsOurSocket reports whether a socket's name is one of gpuwright's.
func IsOurSocket(name string) bool { return strings.HasPrefix(name, v1alpha1.AppName) }

// RegisterPlugin has the kubelet connect to a device plugin, whose socket is in dir.
func RegisterPlugin(ctx context.Context, root host.Root, dir string, request *deviceplugin.RegisterRequest) error {
	_, err := localgrpc.Call(ctx, root, path.Join(dir, KubeletSocket), func(ctx context.Context, conn *grpc.ClientConn) (*deviceplugin.Empty, error) {
		return deviceplugin.NewRegistrationClient(conn).Register(ctx, request)
	})
	return err
}

const (
	nvidiaPluginProgram = "nvidia-device-plugin"
	// dropLag is more than the kubelet takes to notice the end of a stream, and registrationLag more than a plugin takes to start.
	dropLag         = 2 * time.Second
	registrationLag = 10 * time.Second
)

// KeepRegistered calls disconnect, which ends gpuwright's own registrations of these resources, and then mends what that has cost the plugin.
// With no resources, it mends what an earlier disconnect has cost.
func (p *OtherPlugin) KeepRegistered(ctx context.Context, resources []string, disconnect func()) error {
	k := p.kubelet
	// The kubelet asks the plugin for its options, so a socket is all that it needs.
	sockets := map[string]string{}
	for _, socket := range p.sockets {
		if suffix, named := strings.CutPrefix(strings.TrimSuffix(socket, ".sock"), "nvidia-"); named {
			sockets["nvidia.com/"+suffix] = socket
		} else if len(p.sockets) == 1 {
			sockets[p.resource] = socket
		}
	}
	var dropped []string
	awaitDropped := func(timeout time.Duration, done func() bool) error {
		return wait.PollUntilContextTimeout(ctx, timeout/100, timeout, true, func(ctx context.Context) (bool, error) {
			offered, err := k.OfferedGPUs(ctx)
			dropped = slices.DeleteFunc(slices.Sorted(maps.Keys(sockets)), func(resource string) bool {
				return err != nil || slices.ContainsFunc(offered, func(device Assignment) bool { return device.Resource == resource })
			})
			return err == nil && done(), nil
		})
	}
	// The wait runs out where the kubelet tells two plugins of one resource apart.
	disconnect()
	_ = awaitDropped(dropLag, func() bool {
		return !slices.ContainsFunc(resources, func(resource string) bool { return sockets[resource] != "" && !slices.Contains(dropped, resource) })
	})
	if len(dropped) == 0 {
		return nil
	}
	var err error
	// In NVIDIA's plugin the stream that was dropped would take the next health event. A hangup is how its own config manager reloads it.
	if k.root.Executable(p.pid) == nvidiaPluginProgram {
		process, _ := os.FindProcess(p.pid) // which never fails on Linux
		err = process.Signal(syscall.SIGHUP)
	} else {
		for _, resource := range dropped {
			request := &deviceplugin.RegisterRequest{Version: deviceplugin.Version, Endpoint: sockets[resource], ResourceName: resource}
			err = errors.Join(err, RegisterPlugin(ctx, k.root, k.DevicePluginDir, request))
		}
	}
	if err == nil && awaitDropped(registrationLag, func() bool { return len(dropped) == 0 }) != nil {
		err = fmt.Errorf("the kubelet has no healthy device of %s", strings.Join(dropped, ", "))
	}
	return err
}
