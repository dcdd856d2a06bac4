package deviceplugin

import (
	"context"
	"encoding/base64"
	"fmt"
	"testing"

	"google.golang.org/protobuf/proto"
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
	cdi "tags.cncf.io/container-device-interface/specs-go"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/node/host/hosttest"
	"github.com/gpuwright/gpuwright/internal/node/inject"
	"github.com/gpuwright/gpuwright/internal/node/kubelet"
	"github.com/gpuwright/gpuwright/internal/node/probe"
)

const checkpointFile = kubelet.DevicePluginDir + "/kubelet_internal_checkpoint"

func TestAContainerStartsOnlyOnAnAnswerThatCanBeVerified(t *testing.T) {
	h := hosttest.New(t)
	h.Write("/dev/nvidia0", "")
	node := "/dev/nvidia0"
	newPlugin := func() *Plugin {
		plugin := New(v1alpha1.ResourceGPU, Config{Root: h.Root, StaleChanged: func() {}, Grant: func(string, []string) error { return nil }, Describe: func(context.Context, []string) (*inject.Description, error) {
			return &inject.Description{Driver: &probe.Driver{}, GPUs: map[string]cdi.ContainerEdits{"GPU-a": {DeviceNodes: []*cdi.DeviceNode{{Path: node}}}}}, nil
		}})
		plugin.Set(Offer{Dir: kubelet.DevicePluginDir})
		return plugin
	}
	starts := func(plugin *Plugin) bool {
		_, err := plugin.PreStartContainer(t.Context(), &api.PreStartContainerRequest{DevicesIds: []string{"GPU-a"}})
		return err == nil
	}

	answering := newPlugin()
	response, err := answering.Allocate(t.Context(), &api.AllocateRequest{ContainerRequests: []*api.ContainerAllocateRequest{{DevicesIds: []string{"GPU-a"}}}})
	if err != nil {
		t.Fatal(err)
	}
	h.Write(checkpointFile, "a format of the future")
	if !starts(answering) || starts(newPlugin()) || !MayBeAssigned(h.Root, kubelet.DevicePluginDir, "GPU-b") {
		t.Error("with an unreadable checkpoint, only the process that answered can vouch, and any card may be assigned")
	}

	answer, err := proto.Marshal(response.GetContainerResponses()[0])
	if err != nil {
		t.Fatal(err)
	}
	h.Write(checkpointFile, fmt.Sprintf(`{"Data": {"PodDeviceEntries": [{"DeviceIDs": {"-1": ["GPU-a"]}, "AllocResp": %q}]}}`, base64.StdEncoding.EncodeToString(answer)))
	if !starts(newPlugin()) || !MayBeAssigned(h.Root, kubelet.DevicePluginDir, "GPU-a") || MayBeAssigned(h.Root, kubelet.DevicePluginDir, "GPU-b") {
		t.Error("the checkpoint was not read")
	}
	if node = "/dev/nvidia1"; starts(newPlugin()) || starts(answering) {
		t.Error("a container started on another card's node")
	}
}

func TestASlowRuntimeDelaysAPodAndDoesNotEndIt(t *testing.T) {
	h := hosttest.New(t)
	description := &inject.Description{Method: v1alpha1.InjectionCDI, Driver: &probe.Driver{}, GPUs: map[string]cdi.ContainerEdits{"GPU-a": {}}}
	doubt := inject.ErrRuntimeNotAsked
	plugin := New(v1alpha1.ResourceGPU, Config{Root: h.Root, StaleChanged: func() {}, Grant: func(string, []string) error { return nil },
		Describe: func(context.Context, []string) (*inject.Description, error) { return description, doubt }})
	allocate := func() error {
		_, err := plugin.Allocate(t.Context(), &api.AllocateRequest{ContainerRequests: []*api.ContainerAllocateRequest{{DevicesIds: []string{"GPU-a"}}}})
		return err
	}
	start := func() error {
		_, err := plugin.PreStartContainer(t.Context(), &api.PreStartContainerRequest{DevicesIds: []string{"GPU-a"}})
		return err
	}

	if plugin.Set(Offer{Dir: kubelet.DevicePluginDir, NoPreStart: true}); allocate() == nil {
		t.Error("a pod was admitted although nothing will check its answer")
	}
	plugin.Set(Offer{Dir: kubelet.DevicePluginDir})
	if err := allocate(); err != nil {
		t.Fatalf("the pod was rejected: %v", err)
	}
	if start() == nil {
		t.Error("the container started before the runtime had been asked")
	}
	if doubt = nil; start() != nil {
		t.Errorf("the container does not start: %v", start())
	}
	if description.Method = v1alpha1.InjectionMounts; start() == nil {
		t.Error("the container started with a CDI name, on a runtime that has lost CDI")
	}
}
