package crifront

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/status"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// containerd answers with what it was asked, so that a test can see what the front passed on.
type containerd struct {
	cri.UnimplementedRuntimeServiceServer
}

func (containerd) Version(context.Context, *cri.VersionRequest) (*cri.VersionResponse, error) {
	return &cri.VersionResponse{RuntimeName: "containerd", RuntimeVersion: "2.4.2"}, nil
}

func (containerd) Status(_ context.Context, request *cri.StatusRequest) (*cri.StatusResponse, error) {
	response := &cri.StatusResponse{
		Status:          &cri.RuntimeStatus{Conditions: []*cri.RuntimeCondition{{Type: cri.RuntimeReady}, {Type: "ContainerdHasNoDeprecationWarnings"}}},
		RuntimeHandlers: []*cri.RuntimeHandler{{Name: "runc"}},
	}
	if request.GetVerbose() {
		response.Info = map[string]string{"config": `{"enableCDI": true}`, "cniconfig": "{}"}
	}
	return response, nil
}

func (containerd) RunPodSandbox(_ context.Context, request *cri.RunPodSandboxRequest) (*cri.RunPodSandboxResponse, error) {
	return &cri.RunPodSandboxResponse{PodSandboxId: request.GetRuntimeHandler()}, nil
}

func (containerd) CreateContainer(_ context.Context, request *cri.CreateContainerRequest) (*cri.CreateContainerResponse, error) {
	return &cri.CreateContainerResponse{ContainerId: request.String()}, nil
}

func (containerd) ExecSync(_ context.Context, request *cri.ExecSyncRequest) (*cri.ExecSyncResponse, error) {
	return nil, status.Error(codes.NotFound, request.GetContainerId())
}

func (containerd) GetContainerEvents(_ *cri.GetEventsRequest, stream grpc.ServerStreamingServer[cri.ContainerEventResponse]) error {
	return errors.Join(stream.Send(&cri.ContainerEventResponse{ContainerId: "a"}), stream.Send(&cri.ContainerEventResponse{ContainerId: "b"}))
}

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

func serve(t *testing.T, runtime Runtime) cri.RuntimeServiceClient {
	dir := must(os.MkdirTemp("", "cri"))(t) // The test's own directory may be too long for a socket address.
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	backend := must(new(net.ListenConfig).Listen(t.Context(), "unix", filepath.Join(dir, "backend")))(t)
	front := must(new(net.ListenConfig).Listen(t.Context(), "unix", filepath.Join(dir, "front")))(t)
	server := grpc.NewServer()
	cri.RegisterRuntimeServiceServer(server, containerd{})
	t.Cleanup(server.Stop)
	go func() { _ = server.Serve(backend) }()
	go func() { _ = Serve(t.Context(), front, backend.Addr().String(), runtime) }()
	conn := must(grpc.NewClient("unix://"+front.Addr().String(), grpc.WithTransportCredentials(insecure.NewCredentials())))(t)
	t.Cleanup(func() { _ = conn.Close() })
	return cri.NewRuntimeServiceClient(conn)
}

func TestRuntimes(t *testing.T) {
	for _, test := range []struct {
		runtime              Runtime
		name, handler, cause string
		handlers, configKeys int
		cdi                  bool
	}{
		{runtime: CRIO(34, "pause"), name: "cri-o", handler: "crun", cause: "failed to find runtime handler kata", handlers: 3, configKeys: 2, cdi: true},
		{runtime: CRIO(32, "pause"), name: "cri-o", handler: "runc", cause: "failed to find runtime handler kata", handlers: 3, configKeys: 1, cdi: true},
		{runtime: CRIDockerd("pause", []string{"nvidia"}), name: "docker", handler: "nvidia", cause: `no runtime for "kata" is configured`, configKeys: 1},
	} {
		t.Run(test.name+" "+test.runtime.version, func(t *testing.T) {
			client, ctx := serve(t, test.runtime), t.Context()
			if version := must(client.Version(ctx, &cri.VersionRequest{}))(t); version.GetRuntimeName() != test.name {
				t.Errorf("version: %v", version)
			}

			brief := must(client.Status(ctx, &cri.StatusRequest{}))(t)
			if len(brief.GetInfo()) != 0 || len(brief.GetStatus().GetConditions()) != 1 || len(brief.GetRuntimeHandlers()) != test.handlers {
				t.Errorf("status: %v", brief)
			}
			info := must(client.Status(ctx, &cri.StatusRequest{Verbose: true}))(t).GetInfo()
			var config map[string]any
			if err := json.Unmarshal([]byte(info["config"]), &config); err != nil || len(info) != 1 || len(config) != test.configKeys || config["sandboxImage"] != "pause" {
				t.Errorf("info: %v (%v)", info, err)
			}

			if passed := must(client.RunPodSandbox(ctx, &cri.RunPodSandboxRequest{RuntimeHandler: test.handler}))(t).GetPodSandboxId(); passed != "" {
				t.Errorf("containerd was asked for the handler %q, which it lacks", passed)
			}
			if _, err := client.RunPodSandbox(ctx, &cri.RunPodSandboxRequest{RuntimeHandler: "kata"}); err == nil || !strings.Contains(err.Error(), test.cause) {
				t.Errorf("unknown handler: got %v, want %q", err, test.cause)
			}

			passed := must(client.CreateContainer(ctx, &cri.CreateContainerRequest{Config: &cri.ContainerConfig{
				CDIDevices:  []*cri.CDIDevice{{Name: "a.test/gpu=field"}},
				Annotations: map[string]string{"cdi.k8s.io/gpu": "a.test/gpu=annotation", "other": "kept"},
			}}))(t).GetContainerId()
			if strings.Contains(passed, "gpu=field") != test.cdi || strings.Contains(passed, "gpu=annotation") != test.cdi || !strings.Contains(passed, "kept") {
				t.Errorf("containerd was asked for %s", passed)
			}
		})
	}
}

func TestOtherCallsPassUnchanged(t *testing.T) {
	client := serve(t, CRIO(34, "pause"))
	_, err := client.ExecSync(t.Context(), &cri.ExecSyncRequest{ContainerId: "gone"})
	if got := status.Convert(err); got.Code() != codes.NotFound || got.Message() != "gone" {
		t.Errorf("got error %v", err)
	}
	events := must(client.GetContainerEvents(t.Context(), &cri.GetEventsRequest{}))(t)
	for _, want := range []string{"a", "b"} {
		if got := must(events.Recv())(t).GetContainerId(); got != want {
			t.Errorf("got event %q, want %q", got, want)
		}
	}
	if _, err := events.Recv(); !errors.Is(err, io.EOF) {
		t.Errorf("the stream ended with %v", err)
	}
}
