//go:build e2e

package e2e

import (
	"cmp"
	"flag"
	"fmt"
	"strings"
	"testing"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/model/findings"
)

const nvidiaSocket = "nvidia-gpu.sock"

var realPlugin = flag.String("real-plugin", "", "a command that starts NVIDIA's real device plugin on a node, in place of the stand-in with its socket")

// startOtherPlugin runs a device plugin as the unit other-plugin, also after a reboot, and returns once the Node has its GPUs.
// With NVIDIA's socket it names them by UUID, and with any other by minor, as Google's does.
func startOtherPlugin(t testing.TB, node, socket string) (remove func()) {
	t.Helper()
	command := onNode(t, node, "command -v e2e.test") + " -nvidia host-plugin " + socket
	if socket == nvidiaSocket {
		command = cmp.Or(*realPlugin, command)
	}
	pipeToNode(t, node, fmt.Sprintf("[Unit]\nStartLimitIntervalSec=0\n[Service]\nExecStartPre=nvidia-modprobe -u -c0\nExecStart=%s\nRestart=always\nRestartSec=1\n"+
		"[Install]\nWantedBy=multi-user.target\n", command), "cat >/etc/systemd/system/other-plugin.service; systemctl enable --now other-plugin")
	remove = until(t, func() {
		try(t, "", "lab", "exec", node, "--", "sh", "-c", "systemctl disable --now other-plugin; rm /etc/systemd/system/other-plugin.service")
	})
	awaitOnNode(t, node, "test -S /var/lib/kubelet/device-plugins/"+socket)
	awaitAllocatable(t, node, int64(len(hardware(t, node).GPUs)))
	return remove
}

// awaitOtherPlugin waits until juju's agent has noticed that the other plugin runs, or is absent, and still stands aside.
func awaitOtherPlugin(t *testing.T, absent bool) {
	t.Helper()
	const node = "juju"
	eventually(t, func() error {
		status := getGPUNode(t, node).Status
		if other := status.OtherPlugin; other == nil || other.Absent != absent || !status.BlockedBy(v1alpha1.ReasonRivalPlugin) || status.PauseRequest != nil ||
			status.Agent.BootID != getNode(t, node).Status.NodeInfo.BootID {
			return fmt.Errorf("%s has the other plugin %+v and the blocker %+v", node, other, status.Blocker)
		}
		return nil
	})
}

func wantNotRegistered(t *testing.T) {
	t.Helper()
	const node = "juju"
	onNode(t, node, "test ! -e /var/lib/kubelet/device-plugins/gpuwright.sock")
	if taints := getNode(t, node).Spec.Taints; strings.Contains(fmt.Sprint(taints), v1alpha1.TaintMaintenance) {
		t.Errorf("%s has the taints %v", node, taints)
	}
}

func TestDoctorOtherPluginIsLeftAloneThroughEveryRestart(t *testing.T) {
	requireAbsent(t)
	t.Cleanup(func() { requireAbsent(t) })
	// One has the socket of NVIDIA's plugin, and the other a name that tells nothing.
	removeNVIDIAs, removeUnknown := startOtherPlugin(t, "juju", nvidiaSocket), startOtherPlugin(t, "plain", "acme.sock")
	theirs := start(t, workload("juju", "latest", 1, job))
	run(t, "gpuwright", "install", "--registry", registry, "--wait=false")
	for node, gpus := range map[string]string{"plain": "0/1", "juju": "0/2"} {
		_, ready := awaitGPUNode(t, node, v1alpha1.ReasonRivalPlugin, gpus)
		wantText(t, ready.Message, ".sock (", ", process ", "stands aside")
		if product, labeled := getNode(t, node).Labels["nvidia.com/gpu.present"]; labeled {
			t.Errorf("%s was labeled %s", node, product)
		}
	}
	awaitFinding(t, 1, "node/plain", v1alpha1.ReasonRivalPlugin)
	if got := try(t, "", "gpuwright", "takeover", "juju"); got.code == 0 {
		t.Errorf("a node was taken from a plugin that still runs: %s", got)
	}
	removeUnknown() // its 90 s run beside what follows

	// This policy would evict their pod at the first moment in which the GPUs looked free.
	setPolicy(t, "juju", "gpus: [{migLayout: all-3g.40gb}]")
	onNode(t, "juju", "systemctl stop other-plugin")
	awaitOtherPlugin(t, true)
	restartAgent(t, "juju")
	wantNotRegistered(t)
	onNode(t, "juju", "systemctl start other-plugin")
	awaitOtherPlugin(t, false)
	for range 2 {
		onNode(t, "juju", "systemctl restart snap.kubelet.daemon")
		awaitListed(t, "juju", nvidiaSocket)
		awaitNodeUpdate(t, "juju")
		// Until a kubelet has its first list of pods, it counts the GPU of a deleted pod as taken.
		remove(t, start(t, workload("juju", "latest", 0, idle)))
		next := start(t, workload("juju", "latest", 1, idle))
		onlyGPU(t, next)
		remove(t, next)
		wantNotRegistered(t)
	}
	wantUndisturbed(t, theirs)
	remove(t, theirs)

	// After a reboot our agent is up before their plugin.
	onNode(t, "juju", "systemctl disable other-plugin")
	run(t, "lab", "reboot", "juju")
	awaitOtherPlugin(t, true)
	wantNotRegistered(t)
	onNode(t, "juju", "test ! -e /var/lib/gpuwright")

	// The admin need not wait, and does not have to act either.
	removeNVIDIAs()
	run(t, "kubectl", "delete", "gpupolicy", "juju")
	awaitGPUNode(t, "juju", v1alpha1.ReasonRivalPlugin, "0/2")
	agent := &ownPods(t, v1alpha1.ComponentAgent, "juju")[0]
	awaitPod(t, agent, "ready again", func() bool { return agent.Status.ContainerStatuses[0].RestartCount > 0 && findings.PodReady(agent) })
	run(t, "gpuwright", "takeover", "juju")
	awaitGPUNode(t, "juju", v1alpha1.ReasonGPUsReady, "2/2")
	awaitGPUNode(t, "plain", v1alpha1.ReasonGPUsReady, "1/1")
}

func TestDoctorOtherPluginThatComesLaterOutlastsOurRestart(t *testing.T) {
	for _, socket := range []string{nvidiaSocket, "nvidiaGPU-1.sock"} {
		t.Run(socket, func(t *testing.T) {
			requireInstalled(t)
			t.Cleanup(func() { requireAbsent(t) })
			removePlugin := startOtherPlugin(t, "juju", socket)
			awaitOtherPlugin(t, false)
			awaitGPUNode(t, "juju", v1alpha1.ReasonRivalPlugin, "0/2")
			restartAgent(t, "juju")
			awaitNodeUpdate(t, "juju")
			theirs := start(t, workload("juju", "latest", 1, job))
			wantNotRegistered(t)

			removePlugin()
			awaitOtherPlugin(t, true)
			run(t, "kubectl", "delete", "gpunode", "juju") // the agent's own file remembers too
			awaitGPUNode(t, "juju", v1alpha1.ReasonRivalPlugin, "0/2")
			if socket == nvidiaSocket {
				run(t, "gpuwright", "takeover", "juju")
				if onlyGPU(t, start(t, workload("juju", "latest", 1, idle))) == onlyGPU(t, theirs) {
					t.Error("a GPU has two owners")
				}
			} else {
				// Nothing says which card their nvidia0 or nvidia1 is.
				try(t, "", "gpuwright", "takeover", "juju", "--timeout", "1s")
				for index := range 2 {
					wantText(t, awaitGPU(t, "juju", index, v1alpha1.ReasonWaitingForPods).Problem.Evidence, theirs.Name)
				}
			}
			wantUndisturbed(t, theirs)
			remove(t, theirs)
			awaitGPUNode(t, "juju", v1alpha1.ReasonGPUsReady, "2/2")
		})
	}
}
