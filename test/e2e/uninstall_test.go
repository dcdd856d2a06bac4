//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
)

// wantClean checks a node's disk and its Node. What a reboot removes is the caller's to check.
func wantClean(t *testing.T, node string) {
	t.Helper()
	if left := onNode(t, node, "find /var/lib /run /opt /etc -name '*gpuwright*' -not -path '*/containerd/*' -not -path '*/pods/*' -not -path '*/lab/*'"); left != "" {
		t.Errorf("%s still has:\n%s", node, left)
	}
	if metadata := run(t, "kubectl", "get", "node", node, "-o", "jsonpath={.metadata.labels}{.metadata.annotations}"); strings.Contains(metadata, "nvidia") || strings.Contains(metadata, "gpuwright") {
		t.Errorf("%s still has %s", node, metadata)
	}
}

func TestDoctorUninstallSparesAJobAndDoesNotWaitForADeadNode(t *testing.T) {
	requireInstalled(t)
	addNode(t, "dead:gpus=1xT4")
	awaitGPUNode(t, "dead", v1alpha1.ReasonGPUsReady, "1/1")
	applyPolicy(t, "mine", "{startupTaint: example.com/x}")
	t.Cleanup(func() { requireAbsent(t) })
	running := start(t, workload("plain", "latest", 1, job))

	objects := func() string {
		return run(t, "kubectl", "get", "gpunodes,pods,daemonsets,deployments", "-A", "-o", "name")
	}
	before := objects()
	refused := try(t, "", "gpuwright", "uninstall")
	if wantText(t, refused.stdout, "default/"+running.Name, "--force"); refused.code != 1 {
		t.Errorf("want exit code 1: %s", refused)
	}
	wantText(t, run(t, "gpuwright", "uninstall", "--force", "--dry-run"), "Would remove", "/var/lib/gpuwright", "DaemonSet gpuwright-agent", "RuntimeClass nvidia")
	if after := objects(); after != before {
		t.Fatalf("the cluster had\n%s\nand has\n%s", before, after)
	}

	// It has died so lately that the cluster still takes it for Ready.
	try(t, "", "lab", "exec", "dead", "--", "systemctl", "poweroff", "--force")
	got := try(t, "", "gpuwright", "uninstall", "--force", "--timeout", "20s")
	if wantText(t, got.stdout, "on dead: /var/lib/gpuwright", "no agent has answered", "your GPUPolicies", "the module nvidia-uvm"); got.code != 1 {
		t.Errorf("want exit code 1: %s", got)
	}
	wantClean(t, "plain")
	wantClean(t, "juju")
	onNode(t, "juju", "test ! -e /sys/module/nvidia_uvm; test -e /sys/module/nvidia; test ! -e /dev/nvidia-uvm")
	onNode(t, "plain", "test -e /sys/module/nvidia_uvm; systemctl daemon-reload")
	wantUndisturbed(t, running)
	onlyGPU(t, running)
	run(t, "kubectl", "get", "gpupolicy", "mine")
	run(t, "gpuwright", "uninstall")
}

func TestDoctorHelmUninstallCleansUpToo(t *testing.T) {
	requireAbsent(t)
	t.Cleanup(func() { requireAbsent(t) })
	run(t, "gpuwright", "image", "push", registry)
	createPrivilegedNamespace(t)
	chart := []string{"gpuwright", "../../charts/gpuwright", "-n", namespace, "--set", "registry=" + registry}

	// Rendered and applied, the chart brings its hook along, which must then do nothing.
	remove := apply(t, run(t, append([]string{"helm", "template"}, chart...)...))
	run(t, "kubectl", "wait", "-n", namespace, "job/gpuwright-uninstall", "--for=condition=Complete", "--timeout", patience.String())
	run(t, "gpuwright", "status", "--wait")
	run(t, "gpuwright", "uninstall")
	wantClean(t, "plain")
	remove()

	run(t, append([]string{"helm", "install"}, chart...)...)
	run(t, "gpuwright", "status", "--wait")
	run(t, "helm", "uninstall", "gpuwright", "-n", namespace)
	wantClean(t, "plain")
	wantClean(t, "juju")
	eventually(t, func() error {
		if left := run(t, "kubectl", "get", "gpunodes,runtimeclasses,clusterroles,jobs,pods,leases", "-n", namespace, "-o", "name"); strings.Contains(left, "gpuwright") || strings.Contains(left, "nvidia") {
			return fmt.Errorf("the cluster still has:\n%s", left)
		}
		return nil
	})
}
