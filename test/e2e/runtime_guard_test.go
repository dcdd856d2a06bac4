//go:build e2e

package e2e

import (
	"fmt"
	"testing"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
)

// gatedStart notes which file each start of containerd finds. While /run/gate exists, one with gpuwright's edits waits, and then fails.
const gatedStart = `#!/bin/sh
grep -q gpuwright /etc/containerd/config.toml || { echo old >> /var/log/starts; exit; }
echo new >> /var/log/starts
[ -e /run/gate ] || exit 0
until [ -e /run/gate/open ]; do sleep 0.2; done
exit 1
`

// addGatedNode returns when the node is in service, with containerd 1.7 and no CDI.
func addGatedNode(t *testing.T, node string) {
	t.Helper()
	addNode(t, node+":containerd=1.7,gpus=1xT4")
	pipeToNode(t, node, gatedStart, `cat > /usr/local/bin/gate; chmod +x /usr/local/bin/gate; mkdir -p /run/gate /etc/systemd/system/containerd.service.d; touch /var/log/starts
		printf '[Service]\nExecStartPre=/usr/local/bin/gate\n' > /etc/systemd/system/containerd.service.d/gate.conf; systemctl daemon-reload`)
	awaitGPUNode(t, node, v1alpha1.ReasonGPUsReady, "1/1")
}

func awaitOnNode(t testing.TB, node, script string) {
	t.Helper()
	eventually(t, func() error {
		if got := try(t, "", "lab", "exec", node, "--", "sh", "-ec", script); got.code != 0 {
			return fmt.Errorf("%s: %s", script, got)
		}
		return nil
	})
}

func TestDistroRuntimeGuardUndoesAFailureAloneAndHaltsTheRest(t *testing.T) {
	const first, second = "gated-a", "gated-b"
	requireInstalled(t)
	addGatedNode(t, first)
	addGatedNode(t, second)
	job, files := busyJob(t, first), onNode(t, first, listRuntimeFiles)
	run(t, "kubectl", "label", "node", first, "pool=gated")
	applyPolicy(t, "gated", "{nodeSelector: {matchLabels: {pool: gated}}, runtime: {enableCDI: true}}")
	awaitOnNode(t, first, "grep -q new /var/log/starts")
	run(t, "kubectl", "label", "node", second, "pool=gated")
	awaitRuntime(t, second, "waiting", func(gpuNode *v1alpha1.GPUNode) bool {
		return gpuNode.Status.RuntimeChange.In(v1alpha1.MaintenanceRequested)
	})
	wantText(t, try(t, "", "gpuwright", "status").stdout, "/etc/containerd/config.toml", "+ enable_cdi = true")

	onNode(t, first, "systemctl stop kubelet; kill -KILL $(pidof gpuwrightd); touch /run/gate/open")
	awaitOnNode(t, first, "tail -1 /var/log/starts | grep -q old; ctr version; ! systemctl is-active gpuwright-guard")
	onNode(t, first, "systemctl start kubelet")
	wantText(t, policyMessage(t, "gated", v1alpha1.ReasonRuntimeChangeFailed), first, "containerd.service did not start")
	awaitGPUNode(t, first, v1alpha1.ReasonGPUsReady, "1/1")
	wantStillRunning(t, job)
	wantText(t, files, onNode(t, first, "sha256sum /etc/containerd/config.toml"))
	if onNode(t, second, "cat /var/log/starts") != "" {
		t.Errorf("%s has started the change", second)
	}

	for _, node := range []string{first, second} {
		onNode(t, node, "rm -r /run/gate")
	}
	run(t, "kubectl", "annotate", "gpupolicy", "gated", v1alpha1.AnnotationRetry+"=1")
	awaitPolicy(t, "gated", v1alpha1.ReasonPolicyAccepted)
	awaitApplied(t, second)
	wantStillRunning(t, job)
}

func TestDistroRuntimeGuardRestoresTheFileAfterAPowerCut(t *testing.T) {
	const node = "cut"
	requireInstalled(t)
	addGatedNode(t, node)
	policyFor(t, node, "runtime: {enableCDI: true}")
	awaitOnNode(t, node, "grep -q new /var/log/starts")
	run(t, "lab", "reboot", node, "--hard")

	awaitGPUNode(t, node, v1alpha1.ReasonGPUsReady, "1/1")
	awaitApplied(t, node)
	if starts := onNode(t, node, "xargs < /var/log/starts"); starts != "new old new" {
		t.Errorf("containerd's starts found %q; want the old file at the boot, and then the change again", starts)
	}
	onlyGPU(t, start(t, workload(node, "latest", 1, idle)))
}
