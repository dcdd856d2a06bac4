package handover

import (
	"maps"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
)

// world is a node that NVIDIA's operator serves. The test plays the agent and the kubelet, and the pods follow the labels when told to.
type world struct {
	t        *testing.T
	node     corev1.Node
	gpuNode  v1alpha1.GPUNode
	sets     []corev1.Pod
	operands Operands
}

func operand(label, container string) corev1.Pod {
	return corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "nvidia", Name: container, OwnerReferences: []metav1.OwnerReference{{Kind: "DaemonSet", Controller: new(true)}}},
		Spec:       corev1.PodSpec{NodeSelector: map[string]string{label: on}, Containers: []corev1.Container{{Name: container}}},
	}
}

func newWorld(t *testing.T, driver string) *world {
	w := &world{t: t, sets: []corev1.Pod{
		operand(labelPlugin, "nvidia-device-plugin"), operand(labelPlugin, "mps-control-daemon-ctr"),
		operand(labelToolkit, "nvidia-container-toolkit-ctr"), operand(labelDriver, "nvidia-driver-ctr"),
	}}
	w.node.Labels = map[string]string{labelPlugin: on, labelToolkit: on, labelDriver: driver, deployPrefix + "dcgm": off, deployPrefix + "dcgm-exporter": "custom"}
	w.podsFollow()
	w.want(WithNVIDIA, v1alpha1.HandoverStandAside)
	w.answer(v1alpha1.ReasonRivalPlugin, 2)
	return w
}

func (w *world) record() *Record {
	w.t.Helper()
	record, err := Read(&w.node.ObjectMeta)
	if err != nil {
		w.t.Fatal(err)
	}
	return record
}

func (w *world) aim(goal Stage) {
	record := w.record()
	record.Aim(goal, "attempt")
	record.Write(&w.node.ObjectMeta)
}

func (w *world) podsFollow() {
	var pods []corev1.Pod
	for _, pod := range w.sets {
		for key := range pod.Spec.NodeSelector {
			if w.node.Labels[key] == on {
				pods = append(pods, pod)
			}
		}
	}
	w.operands = FindOperands(pods)
}

func (w *world) answer(blocker v1alpha1.Reason, advertised int64) {
	w.node.Status.Allocatable = corev1.ResourceList{v1alpha1.ResourceGPU: *resource.NewQuantity(advertised, resource.DecimalSI)}
	if w.gpuNode.Status.Agent, w.gpuNode.Status.Blocker = (&v1alpha1.Agent{ObservedGeneration: w.gpuNode.Generation}), nil; blocker != "" {
		w.gpuNode.Status.Blocker = &v1alpha1.Finding{Reason: blocker}
	}
}

// want has the controller look several times, each time with only the annotation to go by.
func (w *world) want(stage Stage, step v1alpha1.HandoverStep) {
	w.t.Helper()
	for range 3 {
		record, operands := w.record(), &Operands{}
		if record.MayHaveOperands(&w.node, &w.gpuNode) {
			operands = &w.operands
		}
		record.Advance(&w.node, &w.gpuNode, operands, time.Unix(1e9, 0))
		if spec := record.Spec(&w.node, &w.gpuNode, operands); spec != w.gpuNode.Spec.Handover {
			w.gpuNode.Spec.Handover = spec
			w.gpuNode.Generation++
		}
	}
	if got := w.record(); got.Stage != stage || w.gpuNode.Spec.Handover.Step != step {
		w.t.Fatalf("got %+v and %+v, want %s and %q", got, w.gpuNode.Spec.Handover, stage, step)
	}
}

func (w *world) wantLabels(plugin, toolkit, driver string, taint bool) {
	w.t.Helper()
	if got := w.node.Labels; got[labelPlugin] != plugin || got[labelToolkit] != toolkit || got[labelDriver] != driver || w.record().NeedsTaint() != taint {
		w.t.Fatalf("the labels are %v, and the taint is %t", got, w.record().NeedsTaint())
	}
}

func (w *world) takeOver(goal Stage, then v1alpha1.HandoverStep) {
	w.t.Helper()
	driver := w.node.Labels[labelDriver]
	w.aim(goal)
	w.want(TakingOver, "")
	w.wantLabels(off, on, driver, true)
	w.answer(v1alpha1.ReasonRivalPlugin, 2)
	w.want(TakingOver, "")
	w.podsFollow()
	w.answer("", 2)
	w.want(TakenOver, then)
	w.wantLabels(off, on, driver, false)
}

func (w *world) retire() {
	w.t.Helper()
	w.takeOver(Retired, v1alpha1.HandoverRetire)
	w.answer("", 0)
	id := w.gpuNode.Spec.Handover.Change
	// Neither a grant nor the node's word is enough alone.
	w.gpuNode.Status.Handover = &v1alpha1.Maintenance{ID: id, Phase: v1alpha1.MaintenanceWorking}
	w.want(TakenOver, v1alpha1.HandoverRetire)
	w.gpuNode.Status.Handover.Phase, w.gpuNode.Spec.Maintenance = v1alpha1.MaintenanceDraining, &v1alpha1.MaintenanceGrant{ID: id}
	w.want(TakenOver, v1alpha1.HandoverRetire)
	w.gpuNode.Status.Handover.Phase = v1alpha1.MaintenanceWorking
	w.want(Retired, v1alpha1.HandoverRetire)
	w.podsFollow()
	w.want(Retired, "")
	w.answer("", 2)
}

func (w *world) finishHandback(step v1alpha1.HandoverStep, labels map[string]string) {
	w.t.Helper()
	w.answer(v1alpha1.ReasonLeftToNVIDIA, 0)
	w.want(HandingBack, step)
	w.wantLabels(on, on, labels[labelDriver], false)
	w.podsFollow()
	w.want(HandingBack, step)
	w.answer(v1alpha1.ReasonRivalPlugin, 2)
	w.want(WithNVIDIA, v1alpha1.HandoverStandAside)
	if diff := cmp.Diff(labels, w.node.Labels); diff != "" || len(w.node.Annotations) > 0 {
		w.t.Errorf("left %v and\n%s", w.node.Annotations, diff)
	}
}

func TestThereAndBackRestoresEachLabel(t *testing.T) {
	w := newWorld(t, on)
	before := maps.Clone(w.node.Labels)
	w.takeOver(TakenOver, "")
	// NVIDIA's driver manager writes back what it read before the takeover.
	w.node.Labels[labelPlugin] = on
	w.want(TakenOver, "")
	w.wantLabels(off, on, on, false)

	w.aim(WithNVIDIA)
	w.want(TakenOver, v1alpha1.HandoverStandAside)
	w.wantLabels(off, on, on, true) // their plugin stays away until ours has gone
	w.finishHandback(v1alpha1.HandoverStandAside, before)
}

func TestARetiredDriverReturnsOnlyWhenOursIsUnloaded(t *testing.T) {
	w := newWorld(t, on)
	before := maps.Clone(w.node.Labels)
	w.retire()
	w.wantLabels(off, off, driverOff, false)
	if w.gpuNode.Spec.Handover.DriverPod || w.record().MayHaveOperands(&w.node, &w.gpuNode) {
		t.Errorf("NVIDIA's pods are still looked for: %+v", w.gpuNode.Spec.Handover)
	}
	w.aim(TakenOver)
	w.want(Retired, "")

	w.aim(WithNVIDIA)
	w.want(Retired, v1alpha1.HandoverRelease)
	w.answer(v1alpha1.ReasonDriverUnloading, 0)
	w.want(Retired, v1alpha1.HandoverRelease)
	w.finishHandback(v1alpha1.HandoverRelease, before)
}

func TestAHostsDriverNeedsNoMaintenanceToGoBack(t *testing.T) {
	w := newWorld(t, "pre-installed")
	before := maps.Clone(w.node.Labels)
	w.retire()
	w.wantLabels(off, off, "pre-installed", false)
	w.aim(WithNVIDIA)
	w.want(Retired, v1alpha1.HandoverStandAside)
	w.finishHandback(v1alpha1.HandoverStandAside, before)
}

func TestOnlyAnOperatorThatIsThereKeepsANode(t *testing.T) {
	w := newWorld(t, on)
	w.node.Labels[labelPlugin] = "paused-for-driver-upgrade"
	w.podsFollow()
	w.want(WithNVIDIA, v1alpha1.HandoverStandAside)

	w.node.Labels[labelPlugin], w.sets = on, nil
	w.podsFollow()
	if w.want(WithNVIDIA, ""); w.gpuNode.Spec.Handover.DriverPod {
		t.Error("a label that is left over keeps the agent from loading a driver")
	}
}

// Released records must open in every later release, so this text never changes.
func TestRecordFormat1(t *testing.T) {
	node := &metav1.ObjectMeta{
		Labels: map[string]string{labelPlugin: off, labelToolkit: off},
		Annotations: map[string]string{v1alpha1.AnnotationHandover: `{"formatVersion": 1, "goal": "Retired", "stage": "Retired", "attempt": "A", "driverPod": true,
			"takenOverAt": "2026-01-02T03:04:05Z", "resources": ["nvidia.com/gpu"], "sliced": true,
			"labels": {"nvidia.com/gpu.deploy.device-plugin": "true", "nvidia.com/gpu.deploy.container-toolkit": null, "example.com/trusted": "yes"}}`},
	}
	record, err := Read(node)
	if err != nil || !record.ReplacedDriver() || !record.Sliced || record.TakenOverAt.Year() != 2026 {
		t.Fatalf("%+v, %v", record, err)
	}
	// A kubelet can write the annotation, and must not have other labels set through it.
	if record.Undo(node); !maps.Equal(node.Labels, map[string]string{labelPlugin: on}) || len(node.Annotations) > 0 {
		t.Errorf("left %+v", node)
	}
}

func TestARecordThatCannotBeReadIsRefused(t *testing.T) {
	for text, want := range map[string]string{
		`{"formatVersion": 2, "goal": 7}`:                                   "a later gpuwright",
		`{"formatVersion": 1, "goal": "TakingOver", "stage": "TakingOver"}`: "damaged",
		`{"goal": "Retired", "stage": "Retired"}`:                           "damaged",
		``: "damaged",
	} {
		if _, err := Read(&metav1.ObjectMeta{Annotations: map[string]string{v1alpha1.AnnotationHandover: text}}); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", text, err, want)
		}
	}
}
