//go:build e2e

package e2e

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/model/findings"
)

// job holds a CUDA context and uses it every second. It exits at the first failure.
const job = "exec cuda-check --hold"

// wantUndisturbed checks that a job is still the same process, and still gets on with its work.
func wantUndisturbed(t *testing.T, pod *corev1.Pod) {
	t.Helper()
	container := pod.Status.ContainerStatuses[0].ContainerID
	rounds := func() int { return strings.Count(try(t, "", "kubectl", "logs", pod.Name).stdout, " ok") }
	before := rounds()
	eventually(t, func() error {
		if now := rounds(); now < before+2 {
			return fmt.Errorf("the job has done %d rounds, and %d before", now, before)
		}
		return nil
	})
	awaitPod(t, pod, "running", func() bool { return findings.PodReady(pod) })
	if status := pod.Status.ContainerStatuses[0]; status.ContainerID != container || status.RestartCount != 0 {
		t.Errorf("the job was restarted: %+v", status)
	}
}

func TestJobsOutliveTheAgentAndTheController(t *testing.T) {
	requireInstalled(t)
	jobs := map[string]*corev1.Pod{}
	for node := range runtimeNodes {
		jobs[node] = start(t, workload(node, "latest", 1, job))
	}
	kill(t, &ownPods(t, v1alpha1.ComponentController, "")[0], "true")
	onEachRuntime(t, func(t *testing.T, node string) {
		runtime, held := runtimeState(t, node), onlyGPU(t, jobs[node])
		kill(t, &ownPods(t, v1alpha1.ComponentAgent, node)[0], "true")
		for range 3 {
			restartAgent(t, node)
		}
		wantUndisturbed(t, jobs[node])
		if next := onlyGPU(t, start(t, workload(node, "latest", 1, idle))); next == held {
			t.Errorf("%s was handed out twice", held)
		}
		if after := runtimeState(t, node); after != runtime {
			t.Errorf("the runtime changed from\n%s\nto\n%s", runtime, after)
		}
	})
}

func TestGPUsReturnAfterAKubeletRestart(t *testing.T) {
	requireInstalled(t)
	onEachRuntime(t, func(t *testing.T, node string) {
		running := start(t, workload(node, "latest", 1, job))
		held := onlyGPU(t, running)
		restartKubelet(t, node, v1alpha1.ResourceGPU)
		if next := onlyGPU(t, start(t, workload(node, "latest", 1, idle))); next == held {
			t.Errorf("%s was handed out twice", held)
		}
		wantUndisturbed(t, running)
	})
}

func TestGPUsReturnAfterAReboot(t *testing.T) {
	requireInstalled(t)
	onEachRuntime(t, func(t *testing.T, node string) {
		config := onNode(t, node, listConfig)
		labels := map[string]string{"app": "served-on-" + node}
		deployment := &appsv1.Deployment{
			ObjectMeta: metav1.ObjectMeta{Name: labels["app"], Namespace: metav1.NamespaceDefault},
			Spec: appsv1.DeploymentSpec{
				Selector: &metav1.LabelSelector{MatchLabels: labels},
				Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: workload(node, "latest", 1, idle).Spec},
			},
		}
		must(t, cluster.Create(t.Context(), deployment))
		t.Cleanup(func() { run(t, "kubectl", "delete", "deployment", deployment.Name, "--cascade=foreground") })

		for _, hard := range []bool{false, true} {
			awaitServing(t, labels)
			run(t, "lab", "reboot", node, "--hard="+strconv.FormatBool(hard))
			gpuNode, _ := awaitGPUNode(t, node, v1alpha1.ReasonGPUsReady, "2/2")
			for i, gpu := range hardware(t, node).GPUs {
				if gpuNode.Status.GPUs[i].CUDACheck != v1alpha1.CUDACheckPassed || gpu.ContextsCreated == 0 {
					t.Errorf("GPU %d is offered without a check in this boot: %+v, %+v", i, gpuNode.Status.GPUs[i], gpu)
				}
			}
		}
		awaitServing(t, labels)
		if after := onNode(t, node, listConfig); after != config {
			t.Errorf("the runtime's configuration changed from\n%s\nto\n%s", config, after)
		}
		wantText(t, runtimeState(t, node), "NRestarts=0")
	})
}

// awaitServing waits until some pod with these labels can use a GPU.
func awaitServing(t *testing.T, labels map[string]string) {
	t.Helper()
	eventually(t, func() error {
		var pods corev1.PodList
		must(t, cluster.List(t.Context(), &pods, client.MatchingLabels(labels)))
		for i := range pods.Items {
			if findings.PodReady(&pods.Items[i]) && tryIn(t, &pods.Items[i], "cuda-check").code == 0 {
				return nil
			}
		}
		return fmt.Errorf("none of %d pods with %v has a working GPU", len(pods.Items), labels)
	})
}
