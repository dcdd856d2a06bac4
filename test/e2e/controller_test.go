//go:build e2e

package e2e

import (
	"fmt"
	"net"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	policyv1 "k8s.io/api/policy/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
)

func TestDoctorASecondControllerTakesOverAndABudgetKeepsOne(t *testing.T) {
	const node = "plain"
	requireAbsent(t)
	t.Cleanup(func() { requireAbsent(t) })
	run(t, "gpuwright", "install", "--registry", registry, "-f", "../../examples/values/two-controllers.yaml")
	run(t, "kubectl", "wait", "-n", namespace, "pdb/"+v1alpha1.ControllerName, "--for=jsonpath={.status.disruptionsAllowed}=1", "--timeout", patience.String())
	controllers := ownPods(t, v1alpha1.ComponentController, "")
	if len(controllers) != 2 || controllers[0].Spec.NodeName == controllers[1].Spec.NodeName {
		t.Fatalf("want two controllers on two nodes, got %+v", controllers)
	}
	for _, pod := range append(ownPods(t, v1alpha1.ComponentAgent, ""), controllers...) {
		if pod.Labels["team"] != "platform" || pod.Annotations["sidecar.istio.io/inject"] != "false" {
			t.Errorf("%s has the labels %v and the annotations %v", pod.Name, pod.Labels, pod.Annotations)
		}
	}

	leader := awaitLeader(t, "")
	if controllers[0].Name != leader {
		slices.Reverse(controllers)
	}
	run(t, "kubectl", "cordon", controllers[0].Spec.NodeName, controllers[1].Spec.NodeName) // so that the evicted pod has no successor
	uncordon := until(t, func() { run(t, "kubectl", "uncordon", controllers[0].Spec.NodeName, controllers[1].Spec.NodeName) })
	evict := func(pod *corev1.Pod) error {
		return cluster.SubResource("eviction").Create(t.Context(), pod, &policyv1.Eviction{})
	}
	must(t, evict(&controllers[0]))
	if err := evict(&controllers[1]); err == nil || !strings.Contains(err.Error(), "disruption budget") {
		t.Errorf("the eviction of the last controller gives %v", err)
	}
	awaitLeader(t, leader)
	run(t, "gpuwright", "gpu", "withdraw", node, "0")
	awaitGPUNode(t, node, v1alpha1.ReasonGPUWithdrawn, "0/1")
	uncordon()

	wantText(t, run(t, "gpuwright", "uninstall"), "PodDisruptionBudget")
}

// awaitLeader returns the pod behind the controller's Service whose metrics say that it leads, once that is not the former one.
func awaitLeader(t *testing.T, former string) (leader string) {
	t.Helper()
	eventually(t, func() error {
		var list discoveryv1.EndpointSliceList
		must(t, cluster.List(t.Context(), &list, client.InNamespace(namespace), client.MatchingLabels{discoveryv1.LabelServiceName: "gpuwright-controller-metrics"}))
		for _, slice := range list.Items {
			for _, endpoint := range slice.Endpoints {
				if endpoint.TargetRef.Name == former {
					continue
				}
				// The chart's two alerts go by these series.
				body, _ := get("http://" + net.JoinHostPort(endpoint.Addresses[0], fmt.Sprint(*slice.Ports[0].Port)) + "/metrics")
				if text := string(body); strings.Contains(text, `leader_election_master_status{name="gpuwright"} 1`) &&
					strings.Contains(text, `controller_runtime_reconcile_errors_total{controller="nodes"}`) {
					leader = endpoint.TargetRef.Name
					return nil
				}
			}
		}
		return fmt.Errorf("no controller leads among %+v", list.Items)
	})
	return leader
}
