//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
)

func policyYAML(name, spec string) string {
	return fmt.Sprintf("{apiVersion: gpuwright.io/v1alpha1, kind: GPUPolicy, metadata: {name: %s}, spec: %s}", name, spec)
}

func applyPolicy(t *testing.T, name, spec string) {
	t.Helper()
	apply(t, policyYAML(name, spec))
}

func awaitPolicy(t *testing.T, name string, reason v1alpha1.Reason) {
	t.Helper()
	run(t, "kubectl", "wait", "gpupolicy", name, "--timeout", patience.String(),
		`--for=jsonpath={.status.conditions[?(@.type=="Ready")].reason}=`+string(reason))
}

func TestAnInvalidPolicyIsRefusedWithItsField(t *testing.T) {
	requireInstalled(t)
	for spec, want := range map[string][]string{
		"{gpus: [{match: {indices: [-1]}}]}":                              {"spec.gpus[0].match.indices[0]", "greater than or equal to 0"},
		"{gpus: [{match: {uuids: [abc]}}]}":                               {"spec.gpus[0].match.uuids[0]", "nvidia-smi -L"},
		"{gpus: [{match: {pciAddresses: ['3b:00']}}]}":                    {"spec.gpus[0].match.pciAddresses[0]", "0000:3b:00.0"},
		"{gpus: [{match: {product: '[A'}}]}":                              {"spec.gpus[0].match.product", "*A100*"},
		"{host: {runtimeSocket: 'unix:///run/x.sock'}}":                   {"spec.host.runtimeSocket", "absolute path"},
		"{maintenance: {windows: [{schedule: '0 2 * *', duration: 6h}]}}": {"spec.maintenance.windows[0].schedule", "five fields"},
		"{maintenance: {windows: [{schedule: '@daily', duration: 1d}]}}":  {"spec.maintenance.windows[0].duration", "such as 90m or 6h"},
		"{maintenance: {evictAfter: 2h, drainTimeout: 90m}}":              {"spec.maintenance", "shorter than drainTimeout"},
		"{gpus: [{hiden: true}]}":                                         {"unknown field", "spec.gpus[0].hiden"},
		"{gpus: [{timeSlicing: {replicas: 1}}]}":                          {"spec.gpus[0].timeSlicing.replicas", "remove timeSlicing"},
		"{gpus: [{hidden: true, powerLimitWatts: 100}]}":                  {"spec.gpus[0]", "remove hidden"},
		"{gpus: [{resourceName: shared}]}":                                {"spec.gpus[0].resourceName", "such as nvidia.com/gpu.shared"},
		"{gpus: [{resourceName: kubernetes.io/gpu}]}":                     {"spec.gpus[0].resourceName", "other than kubernetes.io"},
		"{gpus: [{mig: {small: 1}}]}":                                     {"spec.gpus[0].mig", "such as 1g.10gb"},
		"{gpus: [{mig: {1g.10gb: 0}}]}":                                   {"spec.gpus[0].mig", "at least 1"},
		"{gpus: [{mig: {4g.40gb: 1, 2g.20gb: 2}}]}":                       {"spec.gpus[0].mig", "lower a count"},
		"{gpus: [{migLayout: balanced}]}":                                 {"spec.gpus[0].migLayout", "all-balanced"},
		"{gpus: [{mig: {1g.10gb: 1}, migLayout: existing}]}":              {"spec.gpus[0]", "remove one"},
		"{gpus: [{migNaming: Single}]}":                                   {"spec.gpus[0]", "add mig"},
		"{gpus: [{migLayout: all-balanced, migNaming: Single}]}":          {"spec.gpus[0]", "use one profile"},
		"{allocation: DRA, gpus: [{timeSlicing: {replicas: 2}}]}":         {"spec", "share a claim"},
		"{startupTaint: 'gpu=no:NoSchedule'}":                             {"spec.startupTaint", "key alone"},
		"{startupTaint: node.kubernetes.io/unschedulable}":                {"spec.startupTaint", "Kubernetes' own"},
		"{nodeSelector: {matchExpressions: [{key: a, operator: In}]}}":    {"spec.nodeSelector.matchExpressions[0]", "need values"},
	} {
		got := try(t, "---\n"+policyYAML("bad", spec), "kubectl", "apply", "-f", "-")
		if wantText(t, got.stderr, want...); got.code == 0 || strings.Count(strings.TrimSpace(got.stderr), "\n") > 0 {
			t.Errorf("%s: want one line of refusal, got %s", spec, got)
		}
	}
	if left := run(t, "kubectl", "get", "gpupolicies", "-o", "name"); left != "" {
		t.Errorf("stored: %s", left)
	}
}

func TestHidingAGPUSparesThePodThatHasIt(t *testing.T) {
	requireInstalled(t)
	const onV2 = "nodeSelector: {matchLabels: {kubernetes.io/hostname: v2}}"
	pod := start(t, workload("v2", "latest", 1, idle))
	own := onlyGPU(t, pod)

	applyPolicy(t, "a-hide", fmt.Sprintf("{%s, gpus: [{match: {uuids: [%s]}, hidden: true}]}", onV2, own))
	awaitGPUNode(t, "v2", v1alpha1.ReasonGPUsReady, "1/2")
	awaitPolicy(t, "a-hide", v1alpha1.ReasonPolicyAccepted)
	if refusal := restartContainer(t, pod); refusal != "" || onlyGPU(t, pod) != own {
		t.Errorf("the pod lost %s: %s", own, refusal)
	}
	remove(t, pod)
	if onlyGPU(t, start(t, workload("v2", "latest", 1, idle))) == own {
		t.Error("a new pod got the hidden GPU")
	}

	applyPolicy(t, "b-all", fmt.Sprintf("{%s, gpus: [{hidden: true}]}", onV2))
	awaitPolicy(t, "b-all", v1alpha1.ReasonPriorityTie)
	applyPolicy(t, "b-all", fmt.Sprintf("{%s, priority: 1, gpus: [{hidden: true}]}", onV2))
	awaitGPUNode(t, "v2", v1alpha1.ReasonGPUsHidden, "0/2")
	run(t, "gpuwright", "status") // what an admin asked for is no problem

	run(t, "kubectl", "delete", "gpupolicies", "--all")
	awaitGPUNode(t, "v2", v1alpha1.ReasonGPUsReady, "2/2")
}

func TestTheStartupTaintGoesOnlyWhenGPUsAreReady(t *testing.T) {
	requireInstalled(t)
	taints := func() string { return run(t, "kubectl", "get", "node", "v16", "-o", "jsonpath={.spec.taints[*].key}") }
	applyPolicy(t, "hide", "{nodeSelector: {matchLabels: {kubernetes.io/hostname: v16}}, gpus: [{hidden: true}]}")
	awaitGPUNode(t, "v16", v1alpha1.ReasonGPUsHidden, "0/2")
	const startupTaint = "startup-taint.cluster-autoscaler.kubernetes.io/gpu-not-ready"
	run(t, "kubectl", "taint", "node", "cpu", startupTaint+":NoSchedule")
	run(t, "kubectl", "taint", "node", "v16", startupTaint+":NoSchedule", "example.com/other:PreferNoSchedule")
	t.Cleanup(func() { run(t, "kubectl", "taint", "node", "v16", "example.com/other-") })
	applyPolicy(t, "taint", "{startupTaint: "+startupTaint+"}")
	awaitPolicy(t, "taint", v1alpha1.ReasonPolicyAccepted)
	eventually(t, func() error {
		if left := getNode(t, "cpu").Spec.Taints; len(left) > 0 {
			return fmt.Errorf("the node with no GPU has the taints %v", left)
		}
		return nil
	})
	wantText(t, taints(), "gpu-not-ready")

	run(t, "kubectl", "delete", "gpupolicy", "hide")
	awaitGPUNode(t, "v16", v1alpha1.ReasonGPUsReady, "2/2")
	if got := taints(); got != "example.com/other" {
		t.Errorf("the taints are %q, want only the unrelated one", got)
	}
}
