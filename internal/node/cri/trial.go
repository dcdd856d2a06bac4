package cri

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"path"
	"strings"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"k8s.io/apimachinery/pkg/util/wait"
	runtimeapi "k8s.io/cri-api/pkg/apis/runtime/v1"
	deviceplugin "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/gpuwright/gpuwright/internal/node/host"
	"github.com/gpuwright/gpuwright/internal/node/localgrpc"
)

const (
	trialPrefix = "gpu-trial-"
	trialLog    = "gpu-trial.log"
	trialUser   = 65532
	// removalTimeout comes on top of the trial's own.
	removalTimeout = 3 * time.Second
	trialPoll      = 20 * time.Millisecond
)

// TrialFailure is the verdict of a runtime that has had the time to give one.
type TrialFailure struct {
	// Refusal is set if the container has not started, and ExitCode if it has.
	Refusal  string
	ExitCode int32
}

func (f *TrialFailure) Error() string {
	return cmp.Or(f.Refusal, fmt.Sprint("it exited with ", f.ExitCode))
}

// Try runs a command in one more container of a pod, from that pod's image, and removes the container again. It is as locked down as a
// container can be, and gets what the kubelet would give it for a device plugin's answer. The kubelet shows no container that the pod's spec lacks, and may remove it once it has ended.
func (r *Runtime) Try(ctx context.Context, root host.Root, podUID string, command []string, answer *deviceplugin.ContainerAllocateResponse) error {
	_, err := localgrpc.Call(ctx, root, r.Socket, func(ctx context.Context, conn *grpc.ClientConn) (struct{}, error) {
		client := runtimeapi.NewRuntimeServiceClient(conn)
		request, err := joinPod(ctx, client, podUID)
		if err != nil {
			return struct{}{}, err
		}
		request.Config.Command = command
		addAnswer(request.GetConfig(), answer)
		return struct{}{}, runToEnd(ctx, client, request)
	})
	return err
}

// joinPod describes a container like the pod's own, and removes any that an earlier trial has left.
func joinPod(ctx context.Context, client runtimeapi.RuntimeServiceClient, podUID string) (*runtimeapi.CreateContainerRequest, error) {
	listed, err := client.ListContainers(ctx, &runtimeapi.ListContainersRequest{
		Filter: &runtimeapi.ContainerFilter{LabelSelector: map[string]string{"io.kubernetes.pod.uid": podUID}},
	})
	var own *runtimeapi.Container
	for _, container := range listed.GetContainers() {
		if strings.HasPrefix(container.GetMetadata().GetName(), trialPrefix) {
			_, _ = client.RemoveContainer(ctx, &runtimeapi.RemoveContainerRequest{ContainerId: container.GetId()})
		} else if container.GetState() == runtimeapi.ContainerState_CONTAINER_RUNNING {
			own = container
		}
	}
	if own == nil {
		return nil, cmp.Or(err, errors.New("the runtime shows no running container of the pod"))
	}
	sandbox, err := client.PodSandboxStatus(ctx, &runtimeapi.PodSandboxStatusRequest{PodSandboxId: own.GetPodSandboxId(), Verbose: true})
	if err != nil {
		return nil, err
	}
	// A kubelet that removes a container also removes every file that matches its log's path and a star.
	// With no path, that is whatever it finds in its working directory, which is the host's root.
	logged, err := client.ContainerStatus(ctx, &runtimeapi.ContainerStatusRequest{ContainerId: own.GetId()})
	logDir := path.Dir(path.Dir(logged.GetStatus().GetLogPath()))
	if !path.IsAbs(logDir) || !strings.Contains(logDir, podUID) {
		return nil, cmp.Or(err, errors.New("the runtime does not tell where the pod's logs are"))
	}
	// containerd wants the pod's cgroup from each request, and tells it here. CRI-O remembers it.
	var info struct {
		Config struct {
			Linux struct {
				CgroupParent string `json:"cgroup_parent"`
			} `json:"linux"`
		} `json:"config"`
	}
	_ = json.Unmarshal([]byte(sandbox.GetInfo()["info"]), &info)
	name, pod := trialPrefix+strings.ToLower(rand.Text()[:5]), sandbox.GetStatus().GetMetadata()
	return &runtimeapi.CreateContainerRequest{
		PodSandboxId:  own.GetPodSandboxId(),
		SandboxConfig: &runtimeapi.PodSandboxConfig{Metadata: pod, LogDirectory: logDir, Linux: &runtimeapi.LinuxPodSandboxConfig{CgroupParent: info.Config.Linux.CgroupParent}},
		Config: &runtimeapi.ContainerConfig{
			Metadata: &runtimeapi.ContainerMetadata{Name: name},
			LogPath:  trialLog,
			Image:    &runtimeapi.ImageSpec{Image: cmp.Or(own.GetImageId(), own.GetImage().GetImage())},
			Labels: map[string]string{
				"io.kubernetes.pod.uid": podUID, "io.kubernetes.pod.namespace": pod.GetNamespace(), "io.kubernetes.pod.name": pod.GetName(), "io.kubernetes.container.name": name,
			},
			Linux: &runtimeapi.LinuxContainerConfig{SecurityContext: &runtimeapi.LinuxContainerSecurityContext{
				RunAsUser: &runtimeapi.Int64Value{Value: trialUser}, ReadonlyRootfs: true, NoNewPrivs: true,
				Capabilities:     &runtimeapi.Capability{DropCapabilities: []string{"ALL"}},
				NamespaceOptions: &runtimeapi.NamespaceOption{Pid: runtimeapi.NamespaceMode_CONTAINER},
			}},
		},
	}, nil
}

func addAnswer(config *runtimeapi.ContainerConfig, answer *deviceplugin.ContainerAllocateResponse) {
	for key, value := range answer.GetEnvs() {
		config.Envs = append(config.Envs, &runtimeapi.KeyValue{Key: key, Value: []byte(value)})
	}
	for _, mount := range answer.GetMounts() {
		config.Mounts = append(config.Mounts, &runtimeapi.Mount{ContainerPath: mount.GetContainerPath(), HostPath: mount.GetHostPath(), Readonly: mount.GetReadOnly()})
	}
	for _, device := range answer.GetDevices() {
		config.Devices = append(config.Devices, &runtimeapi.Device{ContainerPath: device.GetContainerPath(), HostPath: device.GetHostPath(), Permissions: device.GetPermissions()})
	}
	for _, device := range answer.GetCdiDevices() {
		config.CDIDevices = append(config.CDIDevices, &runtimeapi.CDIDevice{Name: device.GetName()})
	}
}

func runToEnd(ctx context.Context, client runtimeapi.RuntimeServiceClient, request *runtimeapi.CreateContainerRequest) error {
	created, err := client.CreateContainer(ctx, request)
	if err != nil {
		return asRefusal(err)
	}
	id := created.GetContainerId()
	defer func() {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), removalTimeout)
		defer cancel()
		_, _ = client.RemoveContainer(ctx, &runtimeapi.RemoveContainerRequest{ContainerId: id})
	}()
	if _, err := client.StartContainer(ctx, &runtimeapi.StartContainerRequest{ContainerId: id}); err != nil {
		return asRefusal(err)
	}
	return wait.PollUntilContextCancel(ctx, trialPoll, false, func(ctx context.Context) (bool, error) {
		answer, err := client.ContainerStatus(ctx, &runtimeapi.ContainerStatusRequest{ContainerId: id})
		if code := answer.GetStatus().GetExitCode(); code != 0 {
			return true, &TrialFailure{ExitCode: code}
		}
		return answer.GetStatus().GetState() == runtimeapi.ContainerState_CONTAINER_EXITED, err
	})
}

// asRefusal leaves as it is the error of a runtime that is slow or away.
func asRefusal(err error) error {
	switch status.Code(err) {
	case codes.Unavailable, codes.DeadlineExceeded, codes.Canceled:
		return err
	}
	return &TrialFailure{Refusal: status.Convert(err).Message()}
}
