//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/model/findings"
)

const firstUnderMPS = "gpus: [{match: {indices: [0]}, mps: {replicas: 3}, resourceName: " + shared + "}]"

func awaitComputeMode(t *testing.T, node string, index int, want string) {
	t.Helper()
	eventually(t, func() error {
		if got := hardware(t, node).GPUs[index].ComputeMode; got != want {
			return fmt.Errorf("GPU %d is in %s mode, want %s", index, got, want)
		}
		return nil
	})
}

func awaitNoMPS(t *testing.T, node string) {
	t.Helper()
	awaitOnNode(t, node, "test ! -e /run/gpuwright-mps && ! grep -qs nvidia-cuda-mps /proc/*/comm")
	awaitComputeMode(t, node, 0, "default")
}

// wantRestartedForMPS does something to a pod's server, and waits until the pod can use its GPU again.
func wantRestartedForMPS(t *testing.T, pod *corev1.Pod, why string, disturb func()) {
	t.Helper()
	before := pod.Status.ContainerStatuses[0].RestartCount
	disturb()
	awaitEvent(t, pod, v1alpha1.ReasonMPSInterrupted, why)
	awaitPod(t, pod, "running again", func() bool { return pod.Status.ContainerStatuses[0].RestartCount > before && findings.PodReady(pod) })
	in(t, pod, "cuda-check")
}

func TestSharingMPSServesPodsOfDifferentUsersThroughAnUpgrade(t *testing.T) {
	requireInstalled(t)
	setPolicy(t, a100, firstUnderMPS)
	setPolicy(t, h100, firstUnderMPS)
	wantText(t, policyMessage(t, a100, v1alpha1.ReasonPolicyDoesNotFit), "MPS needs CDI")
	awaitOffer(t, h100, counts{whole: 1, shared: 3})
	awaitLabels(t, h100, map[string]string{"gpu.replicas": "3", "gpu.sharing-strategy": "mps", "mps.capable": "true"})

	user, root := start(t, requesting(h100, shared, 1, taking(20000))), start(t, asRoot(requesting(h100, shared, 1, idle)))
	wantUndisturbed(t, user)
	in(t, root, "env -i $(which cuda-check) --memory 20000")
	wantText(t, tryIn(t, root, "cuda-check --memory 30000").String(), "CUDA_ERROR_OUT_OF_MEMORY")
	wantText(t, tryIn(t, root, "CUDA_MPS_PIPE_DIRECTORY=/nowhere cuda-check").String(), "CUDA_ERROR_DEVICE_UNAVAILABLE")
	wantText(t, in(t, root, "echo quit | nvidia-cuda-mps-control; echo set_default_active_thread_percentage 100 | nvidia-cuda-mps-control"), "Not enough privilege", "Insufficient privileges")
	wantText(t, tryIn(t, root, "rm /tmp/nvidia-mps/control").String(), "Read-only")
	if in(t, root, "touch /dev/shm/mine"); strings.Contains(in(t, user, "ls /dev/shm"), "mine") {
		t.Error("the pods have one /dev/shm")
	}
	eventually(t, func() error {
		if got := scrapeAgent(t, h100).find("gpuwright_pod_gpu_memory_share_bytes", "pod", user.Name); len(got) != 1 || len(scrapeAgent(t, h100).find("gpuwright_pod_gpu_memory_used_bytes", "pod", user.Name)) != 1 {
			return fmt.Errorf("the pod's use or its share is not known: %v", got)
		}
		return nil
	})

	// The driver does not say which of a server's clients works, so none may pass for idle.
	busy := start(t, requesting(h100, shared, 1, "exec cuda-check --hold --busy 60"))
	eventually(t, func() error {
		if len(scrapeAgent(t, h100).find("gpuwright_pod_gpu_memory_used_bytes", "pod", busy.Name)) == 0 {
			return errors.New("the busy pod's process is not known")
		}
		return nil
	})
	if got := scrapeAgent(t, h100).find("gpuwright_pod_gpu_utilization_percent", "pod", busy.Name); len(got) > 0 {
		t.Errorf("an MPS client has a utilization of its own: %v", got)
	}
	remove(t, busy)

	const daemon = "grep -ls nvidia-cuda-mps /proc/*/comm"
	before, oldAgent := onNode(t, h100, daemon), ownPods(t, v1alpha1.ComponentAgent, h100)[0]
	run(t, "gpuwright", "install", "--set", "logLevel=debug")
	t.Cleanup(func() { run(t, "gpuwright", "install", "--set", "logLevel=info") })
	awaitGone(t, &oldAgent)
	wantUndisturbed(t, user)
	if in(t, root, "cuda-check"); onNode(t, h100, daemon) != before {
		t.Error("the upgrade has replaced the daemon")
	}

	// A card keeps its old replicas while a pod has one.
	setPolicy(t, h100, strings.Replace(firstUnderMPS, "replicas: 3", "replicas: 2", 1))
	awaitReason(t, h100, v1alpha1.ReasonGPUsReady, "offered anew once these have gone")
	wantUndisturbed(t, user)
	remove(t, user)
	remove(t, root)
	awaitOffer(t, h100, counts{whole: 1, shared: 2})
	in(t, start(t, requesting(h100, shared, 1, idle)), "cuda-check --memory 30000")
}

func TestSharingMPSRecoversFromAFaultAndLeavesNoTrace(t *testing.T) {
	requireInstalled(t)
	setPolicy(t, h100, firstUnderMPS)
	awaitOffer(t, h100, counts{whole: 1, shared: 3})
	awaitWatched(t, h100)
	neighbor := start(t, workload(h100, "latest", 1, job))

	// This client never notices the error, and would keep its server from recovering.
	stuck, bystander := start(t, requesting(h100, shared, 1, "cuda-check --hold >/dev/shm/log & until test -s /dev/shm/log; do sleep 0.1; done; kill -STOP $!; touch /dev/shm/stuck; "+idle)), start(t, requesting(h100, shared, 1, idle))
	in(t, stuck, "until test -e /dev/shm/stuck; do sleep 0.1; done")
	wantRestartedForMPS(t, stuck, "fatal error", func() { run(t, "lab", "gpu", h100, "0", "xid", "31") })
	if awaitPod(t, bystander, "running", func() bool { return findings.PodReady(bystander) }); bystander.Status.ContainerStatuses[0].RestartCount > 0 {
		t.Error("a container that was no client has been stopped")
	}
	remove(t, stuck)
	run(t, "lab", "gpu", h100, "0", "compute-mode", "default")
	awaitComputeMode(t, h100, 0, "exclusive")

	// The server ends while no agent runs.
	const killServer = `kill -9 $(ls -l /proc/*/exe 2>/dev/null | sed -n 's|.*/proc/\([0-9]*\)/exe.*mps-server$|\1|p')`
	agent := ownPods(t, v1alpha1.ComponentAgent, h100)[0]
	wantRestartedForMPS(t, bystander, "has ended", func() { onNode(t, h100, killContainer(&agent)+"; "+killServer) })
	if got := ownPods(t, v1alpha1.ComponentAgent, h100)[0].Status.ContainerStatuses[0].RestartCount; got > agent.Status.ContainerStatuses[0].RestartCount+1 {
		t.Error("the agent has crashed")
	}
	restartAgent(t, h100)

	// A daemon that takes no clients costs its card, and no running job.
	onNode(t, h100, "rm /run/gpuwright-mps/*/pipe/control*")
	run(t, "lab", "gpu", h100, "1", "xid", "13")
	awaitReason(t, h100, v1alpha1.ReasonGPUsReady, "takes no new client")
	in(t, bystander, "true")
	remove(t, bystander)
	awaitOffer(t, h100, counts{whole: 1, shared: 3})
	wantUndisturbed(t, neighbor)
	remove(t, neighbor)

	setPolicy(t, h100, "gpus: [{}]")
	awaitOffer(t, h100, counts{whole: 2})
	awaitNoMPS(t, h100)

	// A server that does not start costs only its own card.
	onNode(t, h100, "mv /usr/bin/nvidia-cuda-mps-server /server; printf '#!/bin/sh\\necho Failed to start : busy\\n' >/usr/bin/nvidia-cuda-mps-server; chmod +x /usr/bin/nvidia-cuda-mps-server")
	mend := until(t, func() { onNode(t, h100, "mv /server /usr/bin/nvidia-cuda-mps-server") })
	setPolicy(t, h100, firstUnderMPS)
	awaitReason(t, h100, v1alpha1.ReasonGPUsReady, "the server has ended: Failed to start : busy")
	awaitOffer(t, h100, counts{whole: 1})
	mend()
	awaitOffer(t, h100, counts{whole: 1, shared: 3})
}

func TestSharingMPSMakesWayForAResetAndAChangeOfOurDriver(t *testing.T) {
	const node, rules = "mps", "health: {repair: Reset}, " + firstUnderMPS
	requireInstalled(t)
	addNode(t, node+":driver=none,gpus=1xT4,os=ubuntu22.04")
	setPolicy(t, node, rules)
	awaitOffer(t, node, counts{shared: 3})
	for _, disrupt := range []func(){
		func() {
			awaitWatched(t, node)
			run(t, "lab", "gpu", node, "0", "recovery", "reset")
			awaitResets(t, node, 0, 1)
		},
		func() {
			setPolicy(t, node, "driver: {version: 595.91.07}, "+rules)
			awaitDriver(t, node, "595.91.07", v1alpha1.DriverFromPod)
		},
	} {
		pod := start(t, requesting(node, shared, 1, job))
		wantUndisturbed(t, pod)
		disrupt()
		awaitGone(t, pod)
		awaitOffer(t, node, counts{shared: 3})
	}
	run(t, "lab", "reboot", node, "--hard")
	awaitDriver(t, node, "595.91.07", v1alpha1.DriverFromCache)
	awaitOffer(t, node, counts{shared: 3})
	in(t, start(t, requesting(node, shared, 1, idle)), "cuda-check")
}

func sharingConfig(kind, sharing string) string {
	return fmt.Sprintf("config: [{opaque: {driver: gpu.nvidia.com, parameters: {apiVersion: resource.nvidia.com/v1beta1, kind: %s, sharing: %s}}}]", kind, sharing)
}

func TestSharingDRAFollowsAClaimsMPSAndTimeSlice(t *testing.T) {
	requireInstalled(t)
	setPolicy(t, h100, "allocation: DRA, gpus: [{match: {indices: [1]}, mig: {3g.40gb: 1}}]")
	awaitPublished(t, "gpu-0", "gpu-1-mig-3g40gb-9-0")
	const limited = "{strategy: MPS, mpsConfig: {defaultActiveThreadPercentage: 50, defaultPinnedDeviceMemoryLimit: 10Gi}}"
	var pods []*corev1.Pod
	for kind, class := range map[string]string{"GpuConfig": v1alpha1.DeviceClassGPU, "MigDeviceConfig": v1alpha1.DeviceClassMIG} {
		team := claim(t, strings.ToLower(kind), class, "true", sharingConfig(kind, limited))
		busy, other := start(t, claiming(team, taking(9000))), start(t, asRoot(claiming(team, idle)))
		wantUndisturbed(t, busy)
		in(t, other, "cuda-check --memory 9000")
		wantText(t, tryIn(t, other, "cuda-check --memory 11000").String(), "CUDA_ERROR_OUT_OF_MEMORY")
		pods = append(pods, busy, other)
	}
	restartAgent(t, h100)
	awaitGPUNode(t, h100, v1alpha1.ReasonGPUsReady, "2/2")
	wantUndisturbed(t, pods[0])
	wantUndisturbed(t, pods[2])
	for _, pod := range pods {
		remove(t, pod)
	}

	// The next claim finds no trace of the last.
	long := start(t, claiming(claim(t, "long", v1alpha1.DeviceClassGPU, "true", sharingConfig("GpuConfig", "{strategy: TimeSlicing, timeSlicingConfig: {interval: Long}}")), taking(30000)))
	wantUndisturbed(t, long)
	awaitNoMPS(t, h100)
	during := hardware(t, h100).GPUs[0].TimeSlice
	if remove(t, long); during != 3 || hardware(t, h100).GPUs[0].TimeSlice != 0 {
		t.Errorf("the interval was %d, and is %d", during, hardware(t, h100).GPUs[0].TimeSlice)
	}
}
