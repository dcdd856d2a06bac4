//go:build e2e

package e2e

import (
	"context"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/model/findings"
	"github.com/gpuwright/gpuwright/internal/node/kubelet"
)

// requireInstalled leaves gpuwright installed with no settings but these flags, and every node ready.
func requireInstalled(t testing.TB, flags ...string) {
	t.Helper()
	if try(t, "", "gpuwright", "status").code == 2 {
		run(t, append([]string{"gpuwright", "install", "--registry", registry}, flags...)...)
	}
	run(t, "gpuwright", "status", "--wait")
}

// requireAbsent leaves a cluster that holds nothing of gpuwright's.
func requireAbsent(t testing.TB) {
	t.Helper()
	run(t, "gpuwright", "uninstall", "--force")
	run(t, "kubectl", "delete", "--ignore-not-found", "namespace/"+namespace, "crd/gpupolicies.gpuwright.io")
	wantNothingLeft(t)
}

// createPrivilegedNamespace does what the user of plain Helm has to.
func createPrivilegedNamespace(t testing.TB) {
	t.Helper()
	run(t, "kubectl", "create", "namespace", namespace)
	run(t, "kubectl", "label", "namespace", namespace, "pod-security.kubernetes.io/enforce=privileged")
}

func wantNothingLeft(t testing.TB) {
	t.Helper()
	kinds := "namespaces,crds,clusterroles,clusterrolebindings,validatingadmissionpolicies,validatingadmissionpolicybindings"
	if left := try(t, run(t, "kubectl", "get", kinds, "-o", "name"), "grep", "gpuwright").stdout; left != "" {
		t.Fatalf("the cluster still has:\n%s", left)
	}
}

func getNode(t testing.TB, name string) *corev1.Node {
	t.Helper()
	node := &corev1.Node{}
	must(t, cluster.Get(context.Background(), client.ObjectKey{Name: name}, node))
	return node
}

// awaitGPUNode waits for a node's Ready condition to have this reason, with this many GPUs offered ("1/2").
func awaitGPUNode(t testing.TB, name string, reason v1alpha1.Reason, gpus string) (gpuNode *v1alpha1.GPUNode, ready *metav1.Condition) {
	t.Helper()
	eventually(t, func() error {
		gpuNode = &v1alpha1.GPUNode{}
		if err := cluster.Get(context.Background(), client.ObjectKey{Name: name}, gpuNode); err != nil {
			return err
		}
		ready = meta.FindStatusCondition(gpuNode.Status.Conditions, v1alpha1.ConditionReady)
		if ready == nil || ready.Reason != string(reason) || ready.ObservedGeneration != gpuNode.Generation || gpuNode.Status.Summary == nil || gpuNode.Status.Summary.GPUs != gpus ||
			gpuNode.Status.Agent == nil || gpuNode.Status.Agent.BootID != getNode(t, name).Status.NodeInfo.BootID ||
			reason == v1alpha1.ReasonGPUsReady && gpuNode.Status.ReadyBootID != gpuNode.Status.Agent.BootID {
			return fmt.Errorf("%s has %+v and %+v, want %s and %s", name, ready, gpuNode.Status.Summary, reason, gpus)
		}
		return nil
	})
	return gpuNode, ready
}

// awaitGrantReturned waits for the last change that a maintenance makes to a node's spec. Until the agent has seen it, the GPUNode waits.
func awaitGrantReturned(t testing.TB, node string) {
	t.Helper()
	eventually(t, func() error {
		if grant := getGPUNode(t, node).Spec.Maintenance; grant != nil {
			return fmt.Errorf("%s still has %+v", node, grant)
		}
		return nil
	})
}

func awaitAllocatable(t testing.TB, node string, want int64) {
	t.Helper()
	eventually(t, func() error {
		if gpus := getNode(t, node).Status.Allocatable[v1alpha1.ResourceGPU]; gpus.Value() != want {
			return fmt.Errorf("%s offers %d GPUs, want %d", node, gpus.Value(), want)
		}
		return nil
	})
}

// ownPods lists the pods of a component, on one node or on all.
func ownPods(t testing.TB, component, node string) []corev1.Pod {
	t.Helper()
	options := []client.ListOption{client.InNamespace(namespace), client.MatchingLabels(v1alpha1.ComponentLabels(component))}
	if node != "" {
		options = append(options, client.MatchingFields{"spec.nodeName": node})
	}
	var pods corev1.PodList
	must(t, cluster.List(context.Background(), &pods, options...))
	return pods.Items
}

func deleteAgent(t testing.TB, node string) *corev1.Pod {
	t.Helper()
	pod := &ownPods(t, v1alpha1.ComponentAgent, node)[0]
	must(t, cluster.Delete(context.Background(), pod))
	return pod
}

// restartAgent replaces a node's agent, and returns when the new one has reported and registered.
func restartAgent(t testing.TB, node string) {
	t.Helper()
	old := deleteAgent(t, node)
	eventually(t, func() error {
		if pods := ownPods(t, v1alpha1.ComponentAgent, node); len(pods) != 1 || pods[0].UID == old.UID || !findings.PodReady(&pods[0]) {
			return fmt.Errorf("no new agent is ready on %s", node)
		}
		return nil
	})
}

// restartKubelet returns when the agent has registered a resource again. Until then the kubelet fails new pods.
func restartKubelet(t *testing.T, node, resource string) {
	t.Helper()
	agent := ownPods(t, v1alpha1.ComponentAgent, node)[0]
	registrations := func() int {
		return strings.Count(try(t, "", "kubectl", "logs", "-n", namespace, agent.Name).stdout, `registered with the kubelet" resource=`+resource+"\n")
	}
	eventually(t, func() error {
		if registrations() == 0 {
			return fmt.Errorf("agent %s has not registered %s", agent.Name, resource)
		}
		return nil
	})
	before := registrations()
	onNode(t, node, "systemctl restart kubelet")
	eventually(t, func() error {
		if registrations() <= before {
			return fmt.Errorf("agent %s has not registered again", agent.Name)
		}
		return nil
	})
	awaitListed(t, node, kubelet.PluginSocket(resource))
}

// awaitListed waits until the kubelet has a plugin's devices, which is when it writes its checkpoint.
func awaitListed(t *testing.T, node, socket string) {
	t.Helper()
	awaitOnNode(t, node, fmt.Sprintf("cd /var/lib/kubelet/device-plugins; test -S %s; ! test %[1]s -nt kubelet_internal_checkpoint", socket))
}

// kill sends SIGKILL to a pod's program, and returns when the kubelet has started it again.
func kill(t testing.TB, pod *corev1.Pod, before string) {
	t.Helper()
	status := pod.Status.ContainerStatuses[0]
	_, id, _ := strings.Cut(status.ContainerID, "://")
	task := "ctr -n k8s.io task kill " + id + " -s "
	// Stopped first, the program cannot react to what the script does.
	onNode(t, pod.Spec.NodeName, task+"SIGSTOP; "+before+"; "+task+"SIGKILL")
	awaitPod(t, pod, "restarted", func() bool {
		return pod.Status.ContainerStatuses[0].RestartCount > status.RestartCount && findings.PodReady(pod)
	})
}

// startAgentAfresh has a node's agent start as a first one would, with no GPU checked.
func startAgentAfresh(t testing.TB, node string) {
	t.Helper()
	restartAgent(t, node) // a new pod has no back-off to sit out
	kill(t, &ownPods(t, v1alpha1.ComponentAgent, node)[0], "rm /var/lib/gpuwright/agent.json")
}

// runtimeState is what changes when containerd is restarted or its configuration touched.
func runtimeState(t testing.TB, node string) string {
	t.Helper()
	return onNode(t, node, "systemctl show containerd -p MainPID -p InvocationID -p NRestarts; "+listConfig)
}

const listConfig = `find /etc/containerd -printf '%p %T@\n' | sort; find /etc/containerd -type f | sort | xargs sha256sum`

// awaitNodeUpdate returns just after the kubelet has written the Node's status, which leaves the longest wait for its next write.
// A count that is wrong has it write.
func awaitNodeUpdate(t *testing.T, node string) {
	t.Helper()
	run(t, "kubectl", "patch", "node", node, "--subresource=status", "-p", `{"status": {"capacity": {"pods": "999"}}}`)
	eventually(t, func() error {
		if getNode(t, node).Status.Capacity.Pods().Value() == 999 {
			return fmt.Errorf("the kubelet of %s has not written its status", node)
		}
		return nil
	})
}
