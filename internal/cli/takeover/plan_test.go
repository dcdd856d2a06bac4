package takeover

import (
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/cluster/handover"
	"github.com/gpuwright/gpuwright/internal/model/findings"
	"github.com/gpuwright/gpuwright/internal/model/policy"
)

var (
	takenOverAt = time.Unix(1e9, 0)
	oneGPU      = corev1.ResourceList{v1alpha1.ResourceGPU: resource.MustParse("1")}
)

// operatedNode has one GPU, NVIDIA's plugin and toolkit, and an agent that stands aside.
func operatedNode() *Node {
	n := &Node{node: &corev1.Node{}, gpuNode: &v1alpha1.GPUNode{}, record: &handover.Record{Goal: handover.WithNVIDIA, Stage: handover.WithNVIDIA}}
	n.node.Labels = map[string]string{}
	n.node.Status = corev1.NodeStatus{Conditions: []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}}, Capacity: oneGPU, Allocatable: oneGPU}
	n.gpuNode.Status.Report = v1alpha1.Report{Agent: &v1alpha1.Agent{}, GPUs: []v1alpha1.GPU{{GPUIdentity: v1alpha1.GPUIdentity{UUID: "GPU-a"}}}}
	n.operands = handover.Operands{Plugin: &corev1.Pod{}, Toolkit: &corev1.Pod{}}
	n.pods = []corev1.Pod{{
		ObjectMeta: metav1.ObjectMeta{Labels: v1alpha1.ComponentLabels(v1alpha1.ComponentAgent)},
		Status:     corev1.PodStatus{Conditions: []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}},
	}}
	return n
}

func (n *Node) takeOver() {
	n.operands.Plugin = nil
	n.record = &handover.Record{Goal: handover.TakenOver, Stage: handover.TakenOver, TakenOverAt: metav1.NewTime(takenOverAt), Resources: []string{v1alpha1.ResourceGPU}}
}

// run adds a pod that started so long after the takeover.
func (n *Node) run(name, class string, limits corev1.ResourceList, after time.Duration, visible ...string) {
	container := corev1.Container{Resources: corev1.ResourceRequirements{Limits: limits}}
	for _, value := range visible {
		container.Env = append(container.Env, corev1.EnvVar{Name: visibleDevices, Value: value})
	}
	pod := corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "a", Name: name}, Spec: corev1.PodSpec{RuntimeClassName: &class, Containers: []corev1.Container{container}}}
	pod.Status.StartTime = new(metav1.NewTime(takenOverAt.Add(after)))
	if n.pods = append(n.pods, pod); limits != nil {
		n.gpuPods = append(n.gpuPods, pod)
	}
}

func TestObjections(t *testing.T) {
	label := func(key, value string) func(*Node) { return func(n *Node) { n.node.Labels[key] = value } }
	slices := v1alpha1.GPURule{TimeSlicing: &v1alpha1.TimeSlicing{Replicas: 2}}
	slicedSince := func(after time.Duration) func(*Node) {
		return func(n *Node) {
			n.takeOver()
			n.gpuNode.Status.GPUs[0].Offer = slices.Offer()
			n.run("job", "", oneGPU, after)
		}
	}
	for name, test := range map[string]struct {
		goal     handover.Stage
		change   func(*Node)
		want     string
		forcible bool
	}{
		"nothing":    {handover.Retired, func(n *Node) { n.run("job", "", oneGPU, 0) }, "", false},
		"no agent":   {handover.TakenOver, func(n *Node) { n.gpuNode.Status.Agent = nil }, "agent does not run", false},
		"agent gone": {handover.TakenOver, func(n *Node) { n.pods = nil }, "agent does not run", false},
		"agent at a new policy": {handover.TakenOver, func(n *Node) {
			n.gpuNode.Status.Conditions = []metav1.Condition{{Type: v1alpha1.ConditionReady, Status: metav1.ConditionUnknown, Reason: string(v1alpha1.ReasonWaitingForAgent)}}
		}, "", false},
		"no operator":   {handover.TakenOver, func(n *Node) { n.operands = handover.Operands{} }, "no device plugin there", false},
		"their upgrade": {handover.TakenOver, label(v1alpha1.LabelDeployDevicePlugin, "paused-for-driver-upgrade"), "is at work", false},
		"their drain":   {handover.Retired, func(n *Node) { n.takeOver(); label(handover.LabelUpgradeState, "drain-required")(n) }, "is at work", false},
		"their failure": {handover.TakenOver, label(handover.LabelUpgradeState, handover.UpgradeFailed), "uncordon", true},
		"their success": {handover.TakenOver, label(handover.LabelUpgradeState, "upgrade-done"), "", false},
		"a pinned driver": {handover.Retired, func(n *Node) {
			n.operands.Driver, n.gpuNode.Status.Platform = &corev1.Pod{}, &v1alpha1.Platform{OSID: "ubuntu", OSVersion: "24.04"}
			label(v1alpha1.LabelSkipDriverUpgrade, "true")(n)
		}, "keep the node's driver", true},
		"another name": {handover.TakenOver, func(n *Node) { n.gpuNode.Spec.GPUs = []v1alpha1.GPURule{{ResourceName: "nvidia.com/gpu.shared"}} }, "offers nvidia.com/gpu there", true},
		"MIG under a job": {handover.TakenOver, func(n *Node) {
			n.run("job", "", oneGPU, 0)
			n.gpuNode.Spec.GPUs = []v1alpha1.GPURule{{MIGLayout: "all-1g.10gb", MIGNaming: v1alpha1.MIGSingle}}
		}, "drained at once", true},
		"back with our layout": {handover.WithNVIDIA, func(n *Node) {
			n.takeOver()
			n.run("job", "", oneGPU, time.Minute)
			n.gpuNode.Status.MIGChange = &v1alpha1.Maintenance{Phase: v1alpha1.MaintenanceDone}
		}, "give out again", true},
		"their DRA":             {handover.TakenOver, label(labelDRADriver, "true"), "claims cannot", false},
		"no operands":           {handover.TakenOver, label(v1alpha1.LabelDeployOperands, "false"), "keeps gpuwright off", false},
		"MPS":                   {handover.TakenOver, label(labelMPS, "true"), "MPS", true},
		"slices with no policy": {handover.TakenOver, label(labelReplicas, "4"), "time slices", true},
		"slices with a policy":  {handover.TakenOver, func(n *Node) { n.node.Labels[labelReplicas], n.gpuNode.Spec.GPUs = "4", []v1alpha1.GPURule{slices} }, "", false},
		"MIG with no policy":    {handover.TakenOver, label(labelProduct, "A100-MIG-1g.10gb"), "MIG devices", true},
		"toolkit stays":         {handover.TakenOver, func(n *Node) { n.run("monitor", "", nil, 0, "all") }, "", false},
		"toolkit goes":          {handover.Retired, func(n *Node) { n.run("monitor", "", nil, 0, "all") }, "need NVIDIA's toolkit", true},
		"no driver to follow": {handover.Retired, func(n *Node) {
			n.operands.Driver, n.gpuNode.Status.Platform = &corev1.Pod{}, &v1alpha1.Platform{OSID: "acme"}
		}, "would have no driver", false},
		"never theirs":          {handover.WithNVIDIA, func(n *Node) { n.operands = handover.Operands{} }, "nothing to go back to", false},
		"back with our handler": {handover.WithNVIDIA, func(n *Node) { n.record.Stage, n.gpuNode.Spec.Runtime.Handler = handover.Retired, "nvidia" }, "write over", true},
		"back with our slice":   {handover.WithNVIDIA, slicedSince(time.Minute), "give out again those of a/job", true},
		"back with their pod":   {handover.WithNVIDIA, slicedSince(-time.Minute), "", false},
	} {
		t.Run(name, func(t *testing.T) {
			n := operatedNode()
			test.change(n)
			// The rules are in a policy that the controller has yet to copy to the GPUNode.
			policies := policy.NewSet([]v1alpha1.GPUPolicy{{Spec: v1alpha1.GPUPolicySpec{GPUs: n.gpuNode.Spec.GPUs}}})
			n.gpuNode.Spec.GPUs = nil
			plan := (&Cluster{hasPlugin: true, policies: policies}).Plan(n, test.goal)
			refused := test.want != ""
			if plan.Refused(false) != refused || plan.Refused(true) != (refused && !test.forcible) || refused && !strings.Contains(plan.Objections[0].Message, test.want) {
				t.Errorf("got %+v, want %q", plan.Objections, test.want)
			}
		})
	}
}

func TestDependentsOfTheToolkit(t *testing.T) {
	n := operatedNode()
	n.takeOver()
	n.operands.Base = []string{"a/validator"}
	n.run("validator", "nvidia", nil, 0, "all")
	n.run("monitor", "", nil, 0, "void", "all")
	n.run("opted-out", "kata", nil, 0, "all", "void")
	n.run("theirs", "gpu", oneGPU, -time.Second, "all")
	n.run("ours", "nvidia", oneGPU, 0)
	plan := (&Cluster{handlers: map[string]string{"gpu": "nvidia-cdi", "nvidia": "runc", "kata": "kata"}}).Plan(n, handover.Retired)
	want := []Dependent{{"a/monitor", NeedsVariable}, {"a/theirs", NeedsHandler}, {"a/theirs", NeedsAllocation}}
	if diff := cmp.Diff(want, plan.Dependents) + cmp.Diff([]string{"a/theirs", "a/ours"}, plan.Evicts); diff != "" {
		t.Error(diff)
	}
}

func TestARetirementThatCostsACardIsNotDone(t *testing.T) {
	n := operatedNode()
	n.record, n.operands = &handover.Record{Goal: handover.Retired, Stage: handover.Retired}, handover.Operands{}
	findings.SetConditions(&n.gpuNode.Status.ExplainedConditions, findings.Explain(findings.New(v1alpha1.ReasonGPUsReady, "1 GPU ready")), 0)
	for phase, want := range map[v1alpha1.MaintenancePhase]findings.State{v1alpha1.MaintenanceDone: findings.Ready, v1alpha1.MaintenanceFailed: findings.Failed} {
		if n.gpuNode.Status.Handover = (&v1alpha1.Maintenance{Phase: phase}); n.progress().State != want {
			t.Errorf("%s gives %+v", phase, n.progress())
		}
	}
}
