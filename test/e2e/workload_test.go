//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/model/findings"
)

// idle keeps a container running until it is told to stop.
const idle = "trap exit TERM; sleep 86400 & wait"

// workload is a pod that is as locked down as a pod can be.
func workload(node, tag string, gpus int64, script string) *corev1.Pod {
	container := corev1.Container{
		Name: "main", Image: registry + "/workload:" + tag, Command: []string{"sh", "-c", script},
		SecurityContext: &corev1.SecurityContext{
			RunAsUser: new(int64(1000)), AllowPrivilegeEscalation: new(false), ReadOnlyRootFilesystem: new(true),
			Capabilities: &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
		},
	}
	if gpus > 0 {
		container.Resources.Limits = corev1.ResourceList{v1alpha1.ResourceGPU: *resource.NewQuantity(gpus, resource.DecimalSI)}
	}
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{GenerateName: node + "-", Namespace: metav1.NamespaceDefault},
		Spec: corev1.PodSpec{
			NodeSelector:                  map[string]string{corev1.LabelHostname: node},
			TerminationGracePeriodSeconds: new(int64(1)),
			Containers:                    []corev1.Container{container},
		},
	}
}

func asRoot(pod *corev1.Pod) *corev1.Pod {
	pod.Spec.Containers[0].SecurityContext = nil
	return pod
}

// create makes a pod until the test ends.
func create(t testing.TB, pod *corev1.Pod) *corev1.Pod {
	t.Helper()
	must(t, cluster.Create(t.Context(), pod))
	t.Cleanup(func() { remove(t, pod) })
	return pod
}

// start also waits for it to run.
func start(t testing.TB, pod *corev1.Pod) *corev1.Pod {
	t.Helper()
	awaitPod(t, create(t, pod), "running", func() bool { return findings.PodReady(pod) })
	return pod
}

// startInitializing gives a GPU to an init container that never ends. The kubelet does not list that among its pods' resources.
func startInitializing(t *testing.T, node string) *corev1.Pod {
	t.Helper()
	pod := workload(node, "latest", 1, idle)
	pod.Spec.InitContainers, pod.Spec.Containers = pod.Spec.Containers, workload(node, "latest", 0, idle).Spec.Containers
	pod.Spec.InitContainers[0].Name = "init"
	awaitPod(t, create(t, pod), "initializing", func() bool { return pod.Status.InitContainerStatuses[0].State.Running != nil })
	return pod
}

func remove(t testing.TB, object client.Object) {
	t.Helper()
	eventually(t, func() error {
		if err := cluster.Delete(context.Background(), object); !apierrors.IsNotFound(err) {
			return fmt.Errorf("%s is not gone: %w", object.GetName(), err)
		}
		return nil
	})
}

// awaitPod keeps pod up to date until the condition holds.
func awaitPod(t testing.TB, pod *corev1.Pod, what string, holds func() bool) {
	t.Helper()
	eventually(t, func() error {
		var current corev1.Pod
		if err := cluster.Get(context.Background(), client.ObjectKeyFromObject(pod), &current); err != nil {
			return err
		}
		if *pod = current; len(pod.Status.ContainerStatuses) == 0 || !holds() {
			return fmt.Errorf("pod %s is not %s: %+v", pod.Name, what, pod.Status)
		}
		return nil
	})
}

func tryIn(t *testing.T, pod *corev1.Pod, script string) result {
	t.Helper()
	return try(t, "", "kubectl", "exec", "-n", pod.Namespace, pod.Name, "--", "sh", "-c", script)
}

func in(t *testing.T, pod *corev1.Pod, script string) string {
	t.Helper()
	return run(t, "kubectl", "exec", "-n", pod.Namespace, pod.Name, "--", "sh", "-ec", script)
}

var uuidPattern = regexp.MustCompile(`GPU-[0-9a-f-]{36}`)

// reachable returns the GPUs on which a pod completes a CUDA round trip. NVML has to show the same ones.
func reachable(t *testing.T, pod *corev1.Pod) []string {
	t.Helper()
	ofCUDA, ofNVML, _ := strings.Cut(in(t, pod, "cuda-check; echo ====; nvidia-smi -L"), "====")
	byCUDA := slices.Sorted(slices.Values(uuidPattern.FindAllString(ofCUDA, -1)))
	byNVML := slices.Sorted(slices.Values(uuidPattern.FindAllString(ofNVML, -1)))
	if !slices.Equal(byCUDA, byNVML) {
		t.Fatalf("CUDA reaches %v and NVML %v", byCUDA, byNVML)
	}
	return byCUDA
}

func onlyGPU(t *testing.T, pod *corev1.Pod) string {
	t.Helper()
	gpus := reachable(t, pod)
	if len(gpus) != 1 {
		t.Fatalf("pod %s reaches %v, want one GPU", pod.Name, gpus)
	}
	return gpus[0]
}

// openable returns the GPUs that a root pod's device cgroup lets it open, through nodes that it makes itself.
func openable(t *testing.T, pod *corev1.Pod) (uuids []string) {
	t.Helper()
	major := onNode(t, pod.Spec.NodeName, `awk '$2 == "nvidia" {print $1}' /proc/devices`)
	for _, gpu := range hardware(t, pod.Spec.NodeName).GPUs {
		got := tryIn(t, pod, fmt.Sprintf("mknod /dev/own%[2]d c %[1]s %[2]d; cat /dev/own%[2]d", major, gpu.Minor))
		switch {
		case strings.Contains(got.stderr, "No such device or address"): // allowed, and no real driver is behind it
			uuids = append(uuids, gpu.UUID)
		case !strings.Contains(got.stderr, "Operation not permitted"):
			t.Fatalf("opening minor %d: %s", gpu.Minor, got)
		}
	}
	return uuids
}

// onEachRuntime runs a test on containerd 1.6, 1.7 and 2 side by side.
func onEachRuntime(t *testing.T, test func(t *testing.T, node string)) {
	t.Helper()
	for node := range runtimeNodes {
		t.Run(node, func(t *testing.T) {
			t.Parallel()
			test(t, node)
		})
	}
}
