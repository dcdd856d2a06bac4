//go:build e2e

package e2e

import (
	"os"
	"strings"
	"testing"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
)

// labelNode sets labels under nvidia.com/, as name=value, until the test ends.
func labelNode(t *testing.T, node string, labels ...string) {
	t.Helper()
	set, unset := []string{"kubectl", "label", "--overwrite", "node", node}, []string{"kubectl", "label", "node", node}
	for _, label := range labels {
		name, _, _ := strings.Cut(label, "=")
		set, unset = append(set, "nvidia.com/"+label), append(unset, "nvidia.com/"+name+"-")
	}
	run(t, set...)
	t.Cleanup(func() { try(t, "", unset...) })
}

func awaitMIGState(t *testing.T, node, state string) {
	t.Helper()
	awaitLabels(t, node, map[string]string{"mig.config.state": state})
}

func TestSharingMigrateFollowsNVIDIAsLabelsWithNoPolicy(t *testing.T) {
	requireInstalled(t)
	t.Run("mig.config", func(t *testing.T) {
		t.Parallel()
		running := start(t, workload(h100, "latest", 1, job))
		labelNode(t, h100, "mig.config=all-3g.40gb")
		awaitCondition(t, h100, v1alpha1.ConditionMaintenanceDue, v1alpha1.ReasonDraining, running.Name)
		awaitMIGState(t, h100, "pending")
		wantUndisturbed(t, running)
		remove(t, running)
		awaitMIGState(t, h100, "success")
		if offered := getNode(t, h100).Status.Allocatable[whole]; offered.Value() != 4 {
			t.Errorf("at success the node offers %v, want 4", &offered)
		}

		// Neither a name that means nothing nor a layout that does not fit takes the devices away.
		for name, why := range map[string]string{"al-3g.40gb": "no built-in layout", "all-1g.5gb": "no profile 1g.5gb"} {
			labelNode(t, h100, "mig.config="+name)
			awaitReason(t, h100, v1alpha1.ReasonGPUsReady, why, "4 nvidia.com/gpu")
			awaitMIGState(t, h100, "failed")
		}
	})
	t.Run("the others", func(t *testing.T) {
		t.Parallel()
		labelNode(t, a100, "mig.config=all-enabled")
		running := start(t, workload(trio, "latest", 1, job))
		labelNode(t, trio, "gpu.deploy.operands=false")
		awaitReason(t, trio, v1alpha1.ReasonOperandsDisabled, "gpu.deploy.operands=false")
		awaitOffer(t, trio, counts{})
		wantUndisturbed(t, running)
		awaitReason(t, a100, v1alpha1.ReasonNoMIGDevices)
		awaitMIGState(t, a100, "success")

		labelNode(t, a100, "mig.config=all-disabled")
		// A T4 has no MIG, so that label is not about it.
		labelNode(t, trio, "gpu.deploy.operands=true", "gpu-driver-upgrade.skip=true", "mig.config=all-1g.10gb")
		awaitReason(t, trio, v1alpha1.ReasonGPUsReady, "3 GPUs ready", "out of driver changes")
		awaitMIGState(t, trio, "")
		awaitOffer(t, a100, counts{whole: 2})
		awaitMIGState(t, a100, "success")
	})
	t.Cleanup(func() {
		awaitOffer(t, h100, counts{whole: 2})
		awaitMIGState(t, h100, "")
	})
}

const nvidiaOperator = `
apiVersion: nvidia.com/v1
kind: ClusterPolicy
metadata: {name: cluster-policy}
spec:
  mig: {strategy: mixed}
  driver: {enabled: false}
  devicePlugin: {config: {name: plugin}}
  migManager: {config: {name: layouts}}
status: {namespace: default}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: plugin, namespace: default}
data:
  twice: |
    version: v1
    sharing:
      timeSlicing:
        resources: [{name: nvidia.com/gpu, replicas: 2}, {name: nvidia.com/mig-3g.40gb, replicas: 3}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: layouts, namespace: default}
data:
  config.yaml: |
    version: v1
    mig-configs:
      first-in-halves:
        - {devices: all, mig-enabled: false}
        - {devices: [0], device-filter: 0x20B510DE, mig-enabled: true, mig-devices: {3g.40gb: 2}}
`

func TestSharingMigrateReadsTheCluster(t *testing.T) {
	requireInstalled(t)
	wantOneError(t, try(t, "", "gpuwright", "migrate"), "no ClusterPolicy")
	apply(t, `{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: clusterpolicies.nvidia.com}, spec: {
  group: nvidia.com, scope: Cluster, names: {plural: clusterpolicies, kind: ClusterPolicy},
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}}`)
	run(t, "kubectl", "wait", "crd/clusterpolicies.nvidia.com", "--for=condition=Established")
	apply(t, nvidiaOperator)
	t.Cleanup(func() {
		for node, gpus := range map[string]int64{trio: 3, a100: 2, h100: 2} {
			awaitOffer(t, node, counts{whole: gpus})
		}
	})
	apply(t, run(t, "gpuwright", "migrate"))

	labelNode(t, trio, "device-plugin.config=twice")
	labelNode(t, a100, "device-plugin.config=twice", "mig.config=first-in-halves")
	labelNode(t, h100, "mig.config=all-2g.20gb")
	awaitOffer(t, trio, counts{whole: 6})
	awaitOffer(t, a100, counts{whole: 2, half: 6})
	awaitOffer(t, h100, counts{small: 6})
	awaitMIGState(t, a100, "success")
	run(t, "kubectl", "wait", "gpupolicies", "--all", "--for=condition=Ready", "--timeout", patience.String())

	// What NVIDIA's operator leaves on every capable node does not override a policy.
	running := start(t, requesting(h100, small, 1, job))
	setPolicy(t, h100, "gpus: [{migLayout: all-2g.20gb}]")
	awaitReason(t, h100, v1alpha1.ReasonGPUsReady, "policy h100 sets MIG")
	labelNode(t, h100, "mig.config=all-disabled")
	awaitReason(t, h100, v1alpha1.ReasonGPUsReady, "all-disabled is not followed", "6 "+small)
	wantUndisturbed(t, running)
}

func TestSharingMigratePrintsWhatKubectlAndTheChartTake(t *testing.T) {
	requireInstalled(t)
	const sample = "../../internal/cli/nvidiaconfig/testdata/values.yaml"
	for _, format := range []string{"text", "json"} {
		if got := try(t, run(t, "gpuwright", "migrate", sample, "-o", format), "kubectl", "apply", "--dry-run=server", "-f", "-"); got.code != 0 {
			t.Errorf("as %s: %s", format, got)
		}
	}
	helm := []string{"helm", "template", "gpuwright", "../../charts/gpuwright", "--set", "registry=" + registry, "-f", "-"}
	wantText(t, try(t, run(t, "gpuwright", "migrate", sample, "--values-only"), helm...).stdout, `"key":"infra"`)
	theirs, err := os.ReadFile(sample)
	must(t, err)
	wantText(t, try(t, string(theirs), helm...).stderr, "gpuwright migrate")
}
