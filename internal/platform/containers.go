package platform

import (
	"context"
	"path"
	"regexp"
	"strings"

	"google.golang.org/grpc"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"

	"github.com/gpuwright/gpuwright/internal/host"
)

// Container is one of a pod's.
type Container struct{ Namespace, Pod, Name string }

// PodName is namespace/name, or empty where the pod is not known.
func (c Container) PodName() string { return path.Join(c.Namespace, c.Pod) }

// containerInCgroup matches the pod's part of a path and the container's after it, under either cgroup driver and any runtime.
var containerInCgroup = regexp.MustCompile(`pod([0-9a-f_-]{32,36}).*?([0-9a-f]{64})`)

// ContainerID returns the ID of the pod's container that a process runs in, or nothing.
func ContainerID(root host.Root, pid int) string {
	_, id := containerOf(root, pid)
	return id
}

func containerOf(root host.Root, pid int) (podUID, containerID string) {
	groups := root.Cgroups(pid)
	for _, group := range []string{groups.Unified, groups.Devices, groups.Systemd} {
		if match := containerInCgroup.FindStringSubmatch(group); match != nil {
			return strings.ReplaceAll(match[1], "_", "-"), match[2]
		}
	}
	return "", ""
}

// MainProcesses returns, by a pod's namespace/name, the first process of its sandbox and of each container that runs.
func (r *Runtime) MainProcesses(ctx context.Context, root host.Root) (map[string][]int, error) {
	pods, err := r.RunningPods(ctx, root)
	type container struct{ podUID, id string }
	first := map[container]int{}
	for _, pid := range root.PIDs() {
		podUID, id := containerOf(root, pid)
		if earlier, seen := first[container{podUID, id}]; root.Started(pid) > 0 && (!seen || root.Started(pid) < root.Started(earlier)) {
			first[container{podUID, id}] = pid
		}
	}
	processes := map[string][]int{}
	for of, pid := range first {
		if pod, known := pods[of.podUID]; known {
			processes[pod.PodName()] = append(processes[pod.PodName()], pid)
		}
	}
	return processes, err
}

// Containers returns the kubelet's containers by ID.
func (r *Runtime) Containers(ctx context.Context, root host.Root) (map[string]Container, error) {
	answer, err := call(ctx, root, r.Socket, func(ctx context.Context, conn *grpc.ClientConn) (*cri.ListContainersResponse, error) {
		return cri.NewRuntimeServiceClient(conn).ListContainers(ctx, &cri.ListContainersRequest{})
	})
	containers := map[string]Container{}
	for _, container := range answer.GetContainers() {
		labels := container.GetLabels()
		containers[container.GetId()] = Container{labels["io.kubernetes.pod.namespace"], labels["io.kubernetes.pod.name"], labels["io.kubernetes.container.name"]}
	}
	return containers, err
}

// RunningPods returns, by UID, each pod whose sandbox is up. The runtime knows them while the kubelet restarts.
func (r *Runtime) RunningPods(ctx context.Context, root host.Root) (map[string]Container, error) {
	answer, err := call(ctx, root, r.Socket, func(ctx context.Context, conn *grpc.ClientConn) (*cri.ListPodSandboxResponse, error) {
		ready := &cri.PodSandboxFilter{State: &cri.PodSandboxStateValue{State: cri.PodSandboxState_SANDBOX_READY}}
		return cri.NewRuntimeServiceClient(conn).ListPodSandbox(ctx, &cri.ListPodSandboxRequest{Filter: ready})
	})
	pods := map[string]Container{}
	for _, sandbox := range answer.GetItems() {
		pod := sandbox.GetMetadata()
		pods[pod.GetUid()] = Container{Namespace: pod.GetNamespace(), Pod: pod.GetName()}
	}
	return pods, err
}
