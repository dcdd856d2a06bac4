//go:build e2e

package e2e

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
)

const (
	tiny  = "nvidia.com/mig-1g.10gb"
	small = "nvidia.com/mig-2g.20gb"
	half  = "nvidia.com/mig-3g.40gb"
)

var migPattern = regexp.MustCompile(`MIG-[0-9a-f-]{36}`)

// onlyMIGDevice returns the one that a pod reaches, by NVML and by CUDA.
func onlyMIGDevice(t *testing.T, pod *corev1.Pod, profile string) string {
	t.Helper()
	listing := in(t, pod, "nvidia-smi -L")
	byNVML, byCUDA := migPattern.FindAllString(listing, -1), migPattern.FindAllString(in(t, pod, "cuda-check"), -1)
	if len(byNVML) != 1 || !slices.Equal(byNVML, byCUDA) || !strings.Contains(listing, "MIG "+profile+" ") {
		t.Fatalf("want one %s; CUDA reaches %v, and NVML:\n%s", profile, byCUDA, listing)
	}
	return byNVML[0]
}

func TestSharingMIGChangesOnlyTheCardThatDiffers(t *testing.T) {
	requireInstalled(t)
	for _, node := range []string{a100, h100} {
		t.Run(node, func(t *testing.T) {
			victim, neighbor := start(t, workload(node, "latest", 1, job)), start(t, workload(node, "latest", 1, job))
			index, lift := indexOf(t, victim), protect(t, victim)
			rules := fmt.Sprintf("gpus: [{match: {indices: [%d]}, mig: {1g.10gb: 2, 2g.20gb: 1, 3g.40gb: 1}}]", index)
			preview := try(t, "---\n"+policyYAML("preview", "{"+rules+"}"), "gpuwright", "preview", "-f", "-")
			wantText(t, preview.stdout, fmt.Sprintf("Changes the MIG layout of GPU %d to 2 of 1g.10gb and 1 of 2g.20gb and 1 of 3g.40gb.", index), "Evicts default/"+victim.Name)
			setPolicy(t, node, rules)
			awaitCondition(t, node, v1alpha1.ConditionMaintenanceDue, v1alpha1.ReasonDraining, "the MIG change on GPU", victim.Name, "disruption budget")
			awaitOffer(t, node, counts{whole: 1})
			restartAgent(t, node)
			wantUndisturbed(t, victim)
			if hardware(t, node).GPUs[index].MIG.Pending {
				t.Error("the mode was set under a pod")
			}
			lift()
			awaitGone(t, victim)
			want := counts{whole: 1, tiny: 2, small: 1, half: 1}
			awaitOffer(t, node, want)
			awaitPolicy(t, node, v1alpha1.ReasonPolicyAccepted)
			awaitLabels(t, node, map[string]string{
				"mig.strategy": "mixed", "mig-1g.10gb.count": "2", "mig-3g.40gb.slices.gi": "3", "mig-3g.40gb.engines.copy": "3", "mig-2g.20gb.replicas": "1",
				"mig-2g.20gb.product": getNode(t, node).Labels["nvidia.com/gpu.product"] + "-MIG-2g.20gb",
			})
			one, other := start(t, requesting(node, tiny, 1, idle)), start(t, requesting(node, tiny, 1, idle))
			if onlyMIGDevice(t, one, "1g.10gb") == onlyMIGDevice(t, other, "1g.10gb") || restartContainer(t, one) != "" {
				t.Error("two pods have one device, or one cannot restart")
			}
			created := hardware(t, node).GPUs[index].MIG.Created
			restartAgent(t, node)
			wantUndisturbed(t, neighbor)
			if got := hardware(t, node).GPUs[index].MIG.Created; got != created {
				t.Errorf("a restart has made %d instances", got-created)
			}
			for _, pod := range []*corev1.Pod{one, other, neighbor} {
				remove(t, pod)
			}

			// A power cut takes the instances, and an H100's mode. To put them back is no maintenance.
			applyPolicy(t, "paused", "{maintenance: {maxUnavailable: 0}}")
			run(t, "lab", "reboot", node, "--hard")
			awaitGPUNode(t, node, v1alpha1.ReasonGPUsReady, "2/2")
			awaitOffer(t, node, want)
			user := start(t, requesting(node, half, 1, job))
			onlyMIGDevice(t, user, "3g.40gb")

			run(t, "kubectl", "delete", "gpupolicy", node)
			awaitCondition(t, node, v1alpha1.ConditionMaintenanceDue, v1alpha1.ReasonMaintenanceQueued, "paused")
			awaitOffer(t, node, want)
			wantUndisturbed(t, user)
			run(t, "kubectl", "delete", "gpupolicy", "paused")
			awaitGone(t, user)
			awaitOffer(t, node, counts{whole: 2})
			awaitLabels(t, node, map[string]string{"mig.strategy": "single", "mig-1g.10gb.count": ""})
		})
	}
}

func TestSharingMIGUnderOneNameAndInSlices(t *testing.T) {
	requireInstalled(t)
	setPolicy(t, h100, "gpus: [{migLayout: all-2g.20gb, migNaming: Single}]")
	awaitOffer(t, h100, counts{whole: 6})
	awaitLabels(t, h100, map[string]string{
		"mig.strategy": "single", "gpu.product": "NVIDIA-H100-80GB-HBM3-MIG-2g.20gb", "gpu.count": "6", "gpu.memory": "20096", "gpu.multiprocessors": "32", "gpu.slices.ci": "2",
	})
	awaitGrantReturned(t, h100)
	awaitGPUNode(t, h100, v1alpha1.ReasonGPUsReady, "2/2")
	wantText(t, run(t, "gpuwright", "test", h100), "Passed")
	awaitValues(t, "the instances' memory", func() samples { return scrapeAgent(t, h100).find("DCGM_FI_DEV_FB_TOTAL") }, slices.Repeat([]float64{20096}, 6)...)

	setPolicy(t, h100, "gpus: [{match: {indices: [0]}, migLayout: all-2g.20gb, timeSlicing: {replicas: 2, placement: Packed}}, {mig: {1g.10gb+me: 1}}]")
	awaitOffer(t, h100, counts{small: 6, tiny + ".me": 1})
	awaitLabels(t, h100, map[string]string{"mig-2g.20gb.product": "NVIDIA-H100-80GB-HBM3-MIG-2g.20gb-SHARED", "mig-2g.20gb.replicas": "2", "gpu.slices.ci": ""})
	one, other := start(t, requesting(h100, small, 1, idle)), start(t, requesting(h100, small, 1, idle))
	if onlyMIGDevice(t, one, "2g.20gb") != onlyMIGDevice(t, other, "2g.20gb") {
		t.Error("two packed slices are on two devices")
	}
	onlyMIGDevice(t, start(t, requesting(h100, tiny+".me", 1, idle)), "1g.10gb+me")
}

func TestSharingMIGKeepsTryingAndSaysWhatItNeeds(t *testing.T) {
	requireInstalled(t)
	const seven = "gpus: [{match: {indices: [0]}, migLayout: all-1g.10gb}]"
	card := hardware(t, a100).GPUs[0].UUID

	// A program on the host has the card open.
	run(t, "lab", "exec", a100, "--", "systemd-run", "--unit=holder", "nvidia-smi", "--loop=1")
	awaitHandles(t, a100, 2, 2)
	setPolicy(t, a100, seven)
	wantText(t, policyMessage(t, a100, v1alpha1.ReasonMIGNeedsReset), "GPU 0", "nvidia-smi -r")
	awaitOffer(t, a100, counts{whole: 1})
	run(t, "lab", "gpu", a100, "0", "fail-mig", "1", "after", "5")
	onNode(t, a100, "systemctl stop holder")
	awaitOffer(t, a100, counts{whole: 1, tiny: 7})
	awaitPolicy(t, a100, v1alpha1.ReasonPolicyAccepted)
	if hardware(t, a100).GPUs[0].MIG.FailuresLeft > 0 {
		t.Error("no creation has failed")
	}

	// Somebody takes the instances away.
	created := hardware(t, a100).GPUs[0].MIG.Created
	onNode(t, a100, fmt.Sprintf("nvidia-smi mig -i %s -dci", card))
	eventually(t, func() error {
		if got := hardware(t, a100).GPUs[0].MIG.Created; got != created+14 {
			return fmt.Errorf("%d instances have been made anew", got-created)
		}
		return nil
	})
	awaitOffer(t, a100, counts{whole: 1, tiny: 7})

	// In a virtual machine the mode changes only in a reboot.
	run(t, "lab", "gpu", a100, "0", "passthrough", "on")
	t.Cleanup(func() { run(t, "lab", "gpu", a100, "0", "passthrough", "off") })
	run(t, "kubectl", "delete", "gpupolicy", a100)
	awaitGPU(t, a100, 0, v1alpha1.ReasonMIGNeedsReboot)
	awaitReason(t, a100, v1alpha1.ReasonGPUsReady, "reboot the node")
	run(t, "lab", "reboot", a100)
	awaitGPUNode(t, a100, v1alpha1.ReasonGPUsReady, "2/2")
	awaitOffer(t, a100, counts{whole: 2})
}

func TestSharingMIGThatSomebodyElseHasSetUp(t *testing.T) {
	requireInstalled(t)
	card := hardware(t, h100).GPUs[0].UUID
	run(t, "gpuwright", "gpu", "withdraw", h100, "0")
	awaitHandles(t, h100, 0, 1)
	eventually(t, func() error {
		if try(t, "", "lab", "exec", h100, "--", "nvidia-smi", "-i", card, "-mig", "1"); !hardware(t, h100).GPUs[0].MIG.Enabled {
			return fmt.Errorf("MIG is not on for %s", card)
		}
		return nil
	})
	onNode(t, h100, fmt.Sprintf("nvidia-smi mig -i %s -cgi 3g.40gb,3g.40gb -C", card))
	try(t, "", "gpuwright", "gpu", "clear", h100, "0")
	awaitGPU(t, h100, 0, v1alpha1.ReasonMIGEnabled)
	created := hardware(t, h100).GPUs[0].MIG.Created
	setPolicy(t, h100, "gpus: [{match: {indices: [0]}, migLayout: existing}]")
	awaitOffer(t, h100, counts{whole: 1, half: 2})
	if hardware(t, h100).GPUs[0].MIG.Created != created {
		t.Error("the existing devices were made anew")
	}

	// An uninstall puts back what each card had.
	setPolicy(t, h100, "gpus: [{migLayout: all-balanced, powerLimitWatts: 400}]")
	awaitOffer(t, h100, counts{tiny: 4, small: 2, half: 2})
	awaitPolicy(t, h100, v1alpha1.ReasonPolicyAccepted)
	wantText(t, run(t, "gpuwright", "uninstall"), "the MIG layout of "+card)
	if gpus := hardware(t, h100).GPUs; len(gpus[0].MIG.Instances) != 2 || gpus[1].MIG.Enabled || gpus[0].PowerLimitWatts == 400 {
		t.Errorf("the cards are left as %+v", gpus)
	}
	setPolicy(t, h100, "gpus: [{migLayout: all-disabled}]")
	requireInstalled(t)
	awaitOffer(t, h100, counts{whole: 2})
}

func TestSharingMIGWithADriverOfOurs(t *testing.T) {
	requireInstalled(t)
	const node = "managed"
	setPolicy(t, node, "gpus: [{mig: {3g.40gb: 2}}]")
	addNode(t, node+":gpus=1xA100,driver=none")
	for _, source := range []v1alpha1.DriverSource{v1alpha1.DriverFromPod, v1alpha1.DriverFromCache} {
		awaitDriver(t, node, firstDriver, source)
		awaitOffer(t, node, counts{half: 2})
		pod := start(t, requesting(node, half, 1, idle))
		onlyMIGDevice(t, pod, "3g.40gb")
		if remove(t, pod); source == v1alpha1.DriverFromPod {
			run(t, "lab", "reboot", node)
		}
	}
}
