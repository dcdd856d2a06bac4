//go:build e2e

package e2e

import (
	"fmt"
	"testing"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
)

func TestHostsWithMixedModelsSplitAnA30OnBranch535(t *testing.T) {
	requireInstalled(t)
	const node, quarter = "mixed", "nvidia.com/mig-1g.6gb"
	addNode(t, node+":gpus=1xA30+2xL4")
	awaitGPUNode(t, node, v1alpha1.ReasonGPUsReady, "3/3")
	awaitLabels(t, node, map[string]string{"gpu.product": "NVIDIA-L4"})
	run(t, "lab", "gpu", node, "driver", "535.261.03")
	awaitLabels(t, node, map[string]string{"cuda.driver-version.full": "535.261.03"})

	setPolicy(t, node, "gpus: [{match: {indices: [0]}, migLayout: all-1g.6gb}]")
	awaitOffer(t, node, counts{whole: 2, quarter: 4})
	awaitPolicy(t, node, v1alpha1.ReasonPolicyAccepted)
	run(t, "kubectl", "delete", "gpupolicy", node)
	awaitOffer(t, node, counts{whole: 3})

	// This driver tells only with MIG on that a layout does not fit.
	setPolicy(t, node, "gpus: [{match: {indices: [0]}, mig: {7g.80gb: 1}}]")
	wantText(t, policyMessage(t, node, v1alpha1.ReasonPolicyDoesNotFit), "no profile 7g.80gb")
	run(t, "kubectl", "delete", "gpupolicy", node)
	awaitOffer(t, node, counts{whole: 3})
}

func TestHostsWithDRMModesetGoOnFromAResetToAReboot(t *testing.T) {
	requireInstalled(t)
	const node = "modeset"
	addNode(t, node+":gpus=1xL4")
	awaitGPUNode(t, node, v1alpha1.ReasonGPUsReady, "1/1")
	run(t, "lab", "gpu", node, "drm-modeset", "on")
	boot := getNode(t, node).Status.NodeInfo.BootID
	setPolicy(t, node, "health: {repair: Reboot}")
	breakGPU(t, node, "0", "xid", "119")
	awaitEvent(t, getNode(t, node), v1alpha1.ReasonRepairFailed, "modeset=1")
	if awaitGPUNode(t, node, v1alpha1.ReasonGPUsReady, "1/1"); getNode(t, node).Status.NodeInfo.BootID == boot {
		t.Error("the GPU is back without a reboot")
	}
}

func TestHostsKeepAGPUAfterXID109UnlessCUDAFails(t *testing.T) {
	requireInstalled(t)
	const node = "cdi"
	awaitGPUNode(t, node, v1alpha1.ReasonGPUsReady, "2/2")
	run(t, "lab", "gpu", node, "0", "xid", "109")
	breakGPU(t, node, "1", "corrupt")
	run(t, "lab", "gpu", node, "1", "xid", "109")
	awaitGPU(t, node, 1, v1alpha1.ReasonCUDACheckFailed)
	awaitGPUNode(t, node, v1alpha1.ReasonGPUsReady, "1/2")
}

func TestHostsServeTheActivityOfEachMIGInstance(t *testing.T) {
	requireInstalled(t)
	const node = "instances"
	addNode(t, node+":gpus=1xH100")
	awaitGPUNode(t, node, v1alpha1.ReasonGPUsReady, "1/1")
	setPolicy(t, node, "gpus: [{migLayout: all-3g.40gb}]")
	awaitOffer(t, node, counts{half: 2})
	run(t, "lab", "gpu", node, "0", "set", "gr-active=40")
	eventually(t, func() error {
		served := scrapeAgent(t, node)
		all, ofInstances := served.find("DCGM_FI_PROF_GR_ENGINE_ACTIVE"), served.find("DCGM_FI_PROF_GR_ENGINE_ACTIVE", "GPU_I_PROFILE", "3g.40gb")
		if len(all) != 2 || len(ofInstances) != 2 {
			return fmt.Errorf("the series are %v", all)
		}
		return nil
	})
}
