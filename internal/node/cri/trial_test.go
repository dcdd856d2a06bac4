package cri

import (
	"context"
	"path"
	"testing"

	"google.golang.org/grpc"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// oneContainer is a runtime whose pod has one running container, with this log.
type oneContainer struct {
	runtimeapi.RuntimeServiceClient
	log string
}

func (oneContainer) ListContainers(context.Context, *runtimeapi.ListContainersRequest, ...grpc.CallOption) (*runtimeapi.ListContainersResponse, error) {
	return &runtimeapi.ListContainersResponse{Containers: []*runtimeapi.Container{{State: runtimeapi.ContainerState_CONTAINER_RUNNING}}}, nil
}

func (oneContainer) PodSandboxStatus(context.Context, *runtimeapi.PodSandboxStatusRequest, ...grpc.CallOption) (*runtimeapi.PodSandboxStatusResponse, error) {
	return &runtimeapi.PodSandboxStatusResponse{}, nil
}

func (r oneContainer) ContainerStatus(context.Context, *runtimeapi.ContainerStatusRequest, ...grpc.CallOption) (*runtimeapi.ContainerStatusResponse, error) {
	return &runtimeapi.ContainerStatusResponse{Status: &runtimeapi.ContainerStatus{LogPath: r.log}}, nil
}

// The kubelet would take the host's /bin for the logs of a container that has no log.
func TestATrialContainerHasALogInItsPodsDirectoryOrIsNotMade(t *testing.T) {
	request, err := joinPod(t.Context(), oneContainer{log: "/var/log/pods/ns_agent_uid/agent/0.log"}, "uid")
	if got := path.Join(request.GetSandboxConfig().GetLogDirectory(), request.GetConfig().GetLogPath()); got != "/var/log/pods/ns_agent_uid/gpu-trial.log" {
		t.Errorf("the log is %q (%v)", got, err)
	}
	for _, log := range []string{"", "0.log", "/agent/0.log"} {
		if _, err := joinPod(t.Context(), oneContainer{log: log}, "uid"); err == nil {
			t.Errorf("a container is made beside one whose log is %q", log)
		}
	}
}
