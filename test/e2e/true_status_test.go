//go:build e2e

package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/config"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
)

// watchGPUNode returns what stops the watch, and gives every version of the GPUNode since this call.
func watchGPUNode(t *testing.T, name string) (stop func() []*v1alpha1.GPUNode) {
	t.Helper()
	watcher, err := client.NewWithWatch(config.GetConfigOrDie(), client.Options{})
	must(t, err)
	changes, err := watcher.Watch(t.Context(), &v1alpha1.GPUNodeList{}, client.MatchingFields{"metadata.name": name})
	must(t, err)
	result := make(chan []*v1alpha1.GPUNode, 1)
	go func() {
		var versions []*v1alpha1.GPUNode
		for change := range changes.ResultChan() {
			if version, isGPUNode := change.Object.(*v1alpha1.GPUNode); isGPUNode {
				versions = append(versions, version)
			}
		}
		result <- versions
	}()
	return func() []*v1alpha1.GPUNode { changes.Stop(); return <-result }
}

func TestDoctorAPolicyOnTheProductHoldsFromTheFirstOffer(t *testing.T) {
	requireInstalled(t)
	applyPolicy(t, "t4", "{nodeSelector: {matchLabels: {nvidia.com/gpu.product: Tesla-T4}}, gpus: [{match: {indices: [0]}, hidden: true}, {timeSlicing: {replicas: 2}}]}")
	wantHidden := func(versions []*v1alpha1.GPUNode) {
		t.Helper()
		for _, version := range versions {
			for _, resource := range version.Status.Registered {
				if resource.Allocatable > 0 && version.Status.GPUs[0].State != v1alpha1.GPUHidden {
					t.Errorf("GPU 0 was offered, with the spec %+v", version.Spec)
				}
			}
		}
	}
	stop := watchGPUNode(t, "late")
	addNode(t, "late:gpus=2xT4")
	awaitGPUNode(t, "late", v1alpha1.ReasonGPUsReady, "1/2")
	awaitLabels(t, "late", map[string]string{"gpu.product": "Tesla-T4-SHARED"})
	wantHidden(stop())

	stop = watchGPUNode(t, "late")
	run(t, "kubectl", "delete", "gpunode", "late")
	awaitGPUNode(t, "late", v1alpha1.ReasonGPUsReady, "1/2")
	versions := stop()
	wantHidden(versions)
	for _, version := range versions {
		if len(version.Spec.GPUs) == 0 {
			t.Errorf("the policy dropped out of the spec: %+v", version.Spec)
		}
	}
}

func TestDoctorARefusedNodeWriteIsAFindingAndHidesNoFault(t *testing.T) {
	requireInstalled(t)
	lift := apply(t, refusing("nodes, nodes/status", "request.userInfo.username.endsWith('gpuwright-controller')"))
	applyPolicy(t, "taint", "{startupTaint: example.com/starting}")
	t.Cleanup(func() { try(t, "", "kubectl", "taint", "node", "juju", "example.com/starting-") })
	// The API server takes a moment to enforce a new policy, and until then the taint is taken off.
	eventually(t, func() error {
		run(t, "kubectl", "taint", "--overwrite", "node", "juju", "example.com/starting:NoSchedule")
		if ready := meta.FindStatusCondition(getGPUNode(t, "juju").Status.Conditions, v1alpha1.ConditionReady); ready.Reason != string(v1alpha1.ReasonControllerRefused) {
			return fmt.Errorf("juju has %+v", ready)
		}
		return nil
	})
	wantText(t, awaitFinding(t, 1, "node/juju", v1alpha1.ReasonControllerRefused).Evidence, "not in this house")

	breakGPU(t, "plain", "0", "remap", "failed")
	_, ready := awaitGPUNode(t, "plain", v1alpha1.ReasonGPUError, "0/1")
	wantText(t, ready.Message, "not in this house")
	lift()
	awaitGPUNode(t, "juju", v1alpha1.ReasonGPUsReady, "2/2")
}

func TestDoctorAnInterruptedUninstallLeavesNoNodeReady(t *testing.T) {
	requireInstalled(t)
	t.Cleanup(func() { requireAbsent(t) })
	// The finalizer keeps the agent's pod, and so the uninstall, from ending before it is interrupted.
	agent := ownPods(t, v1alpha1.ComponentAgent, "plain")[0].Name
	finalize := func(finalizers string) {
		run(t, "kubectl", "patch", "-n", namespace, "pod", agent, "--type=merge", "-p", `{"metadata": {"finalizers": `+finalizers+`}}`)
	}
	finalize(`["example.com/hold"]`)
	defer finalize("null")
	uninstall := exec.CommandContext(context.Background(), "gpuwright", "uninstall")
	must(t, uninstall.Start())
	eventually(t, func() error {
		if blocker := getGPUNode(t, "plain").Status.Blocker; blocker == nil {
			return errors.New("the agent of plain still offers its GPU")
		}
		return nil
	})
	must(t, uninstall.Process.Signal(os.Interrupt))
	if uninstall.Wait() == nil {
		t.Error("the uninstall was not interrupted")
	}
	awaitGPUNode(t, "plain", v1alpha1.ReasonUninstalling, "0/1")
	if conditions := fmt.Sprint(getNode(t, "plain").Status.Conditions); strings.Contains(conditions, v1alpha1.NodeConditionGPUsReady) {
		t.Errorf("the Node has %s", conditions)
	}
}

func TestDoctorAPodThatCannotRestartIsReplacedOrNamed(t *testing.T) {
	requireInstalled(t)
	apply(t, service("served", "juju"))
	awaitService(t, "served")
	bare := start(t, workload("juju", "latest", 1, idle))
	var owned corev1.PodList
	must(t, cluster.List(t.Context(), &owned, client.MatchingLabels{"app": "served"}))

	// That node uses plain mounts, which name the files of one driver.
	oldVersion := hardware(t, "juju").DriverVersion
	run(t, "lab", "gpu", "juju", "driver", "595.91.07")
	t.Cleanup(func() { run(t, "lab", "gpu", "juju", "driver", oldVersion) })
	onNode(t, "juju", killContainer(&owned.Items[0])+" || true")
	wantText(t, restartContainer(t, bare), "out of date")

	awaitGone(t, &owned.Items[0])
	awaitService(t, "served")
	wantText(t, awaitFinding(t, 1, "node/juju", v1alpha1.ReasonAllocationOutOfDate).Evidence, bare.Name)
	remove(t, bare)
	run(t, "gpuwright", "status", "--wait")
}
