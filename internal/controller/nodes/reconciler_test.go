package nodes

import (
	"errors"
	"testing"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	builtin "k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/tools/events"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/cluster/nodemarks"
	"github.com/gpuwright/gpuwright/internal/controller/agentpods"
	"github.com/gpuwright/gpuwright/internal/controller/driverpods"
	"github.com/gpuwright/gpuwright/internal/controller/maintenance"
	"github.com/gpuwright/gpuwright/internal/controller/reconciling"
)

// world is a node whose one GPU is ready, for a test to spoil.
type world struct {
	node    *corev1.Node
	agent   *corev1.Pod
	gpuNode *v1alpha1.GPUNode
}

func readyWorld() *world {
	w := &world{node: &corev1.Node{}, agent: &corev1.Pod{}, gpuNode: &v1alpha1.GPUNode{}}
	w.node.Name, w.gpuNode.Name, w.agent.Name, w.agent.Spec.NodeName = "n", "n", "agent", "n"
	w.node.Status = corev1.NodeStatus{
		NodeInfo:    corev1.NodeSystemInfo{BootID: "boot"},
		Conditions:  []corev1.NodeCondition{{Type: corev1.NodeReady, Status: corev1.ConditionTrue}},
		Allocatable: corev1.ResourceList{v1alpha1.ResourceGPU: resource.MustParse("1")},
	}
	w.agent.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
	w.gpuNode.Status.Report = v1alpha1.Report{Agent: &v1alpha1.Agent{BootID: "boot"}, GPUs: []v1alpha1.GPU{{State: v1alpha1.GPUHealthy, GPUIdentity: v1alpha1.GPUIdentity{UUID: "GPU-a"}}}}
	return w
}

// reconciler has a clock on which every wait has passed by the next look.
func (w *world) reconciler(t *testing.T) (*Reconciler, *events.FakeRecorder) {
	t.Helper()
	scheme := runtime.NewScheme()
	if err := errors.Join(builtin.AddToScheme(scheme), v1alpha1.AddToScheme(scheme)); err != nil {
		t.Fatal(err)
	}
	cluster := fake.NewClientBuilder().WithScheme(scheme).WithObjects(w.node, w.agent, w.gpuNode).
		WithStatusSubresource(w.gpuNode).WithIndex(w.agent, podNodeIndex, podNode).WithIndex(&appsv1.DaemonSet{}, driverpods.NodeIndex, driverpods.NodeOf).
		WithIndex(w.agent, "status.phase", func(pod client.Object) []string { return []string{string(pod.(*corev1.Pod).Status.Phase)} }).Build()
	recorder, now := events.NewFakeRecorder(10), time.Now()
	r := &Reconciler{Client: cluster, Agents: &agentpods.Agents{Client: cluster}, Recorder: recorder, Selector: labels.Everything(), Now: func() time.Time {
		now = now.Add(time.Hour)
		return now
	}}
	r.Drivers, r.Drainer = &driverpods.Pods{Client: cluster, Live: cluster}, &maintenance.Drainer{Client: cluster, Live: cluster}
	r.Writer, r.Queue = &reconciling.Writer{Client: cluster}, &maintenance.Queue{}
	return r, recorder
}

// settle reconciles until nothing is left to do, and fails if that point never comes. The GPUNode is then nil if it is gone.
func (w *world) settle(t *testing.T) (eventCount int) {
	t.Helper()
	r, recorder := w.reconciler(t)
	var versions []string
	for range 5 {
		w.node, w.gpuNode = &corev1.Node{}, &v1alpha1.GPUNode{}
		key := client.ObjectKey{Name: "n"}
		_, err := r.reconcile(t.Context(), "n")
		if err := errors.Join(err, r.Client.Get(t.Context(), key, w.node), client.IgnoreNotFound(r.Client.Get(t.Context(), key, w.gpuNode))); err != nil {
			t.Fatal(err)
		}
		versions = append(versions, w.node.ResourceVersion+"/"+w.gpuNode.ResourceVersion)
	}
	if versions[3] != versions[4] {
		t.Errorf("the controller keeps writing: %v", versions)
	}
	if w.gpuNode.Name == "" {
		w.gpuNode = nil
	}
	return len(recorder.Events)
}

func TestVerdicts(t *testing.T) {
	bad := func(reason v1alpha1.Reason) v1alpha1.GPU {
		return v1alpha1.GPU{State: v1alpha1.GPUUnhealthy, Problem: &v1alpha1.Finding{Reason: reason}}
	}
	for name, test := range map[string]struct {
		spoil func(*world)
		want  v1alpha1.Reason
	}{
		"nothing":                    {func(*world) {}, v1alpha1.ReasonGPUsReady},
		"one of two cards":           {func(w *world) { w.gpuNode.Status.GPUs = append(w.gpuNode.Status.GPUs, bad(v1alpha1.ReasonGPULost)) }, v1alpha1.ReasonGPUsReady},
		"the only card":              {func(w *world) { w.gpuNode.Status.GPUs[0] = bad(v1alpha1.ReasonGPULost) }, v1alpha1.ReasonGPULost},
		"all cards withheld for MIG": {func(w *world) { w.gpuNode.Status.GPUs[0] = bad(v1alpha1.ReasonDraining) }, v1alpha1.ReasonDraining},
		"node down":                  {func(w *world) { w.node.Status.Conditions = nil }, v1alpha1.ReasonNodeNotReady},
		"agent down":                 {func(w *world) { w.agent.Status.Conditions = nil }, v1alpha1.ReasonWaitingForAgent},
		"rebooted":                   {func(w *world) { w.node.Status.NodeInfo.BootID = "next" }, v1alpha1.ReasonWaitingForAgent},
		"new spec":                   {func(w *world) { w.gpuNode.Generation = 2 }, v1alpha1.ReasonWaitingForAgent},
		"kubelet behind":             {func(w *world) { w.node.Status.Allocatable = nil }, v1alpha1.ReasonWaitingForKubelet},
		"agent claims a verdict":     {func(w *world) { w.gpuNode.Status.Blocker = &v1alpha1.Finding{Reason: v1alpha1.ReasonGPUsReady} }, v1alpha1.ReasonDriverFailed},
		"cards gone":                 {func(w *world) { w.gpuNode.Status.GPUs, w.gpuNode.Status.Summary = nil, &v1alpha1.Summary{} }, v1alpha1.ReasonGPUsMissing},
		"empty scan of last boot":    {func(w *world) { w.gpuNode.Status.GPUs, w.node.Status.NodeInfo.BootID = nil, "next" }, v1alpha1.ReasonWaitingForAgent},
		"bus unreadable": {func(w *world) {
			w.gpuNode.Status.GPUs, w.gpuNode.Status.Blocker = nil, &v1alpha1.Finding{Reason: v1alpha1.ReasonHostUnreadable}
		}, v1alpha1.ReasonHostUnreadable},
		"nouveau keeps the driver out": {func(w *world) {
			w.gpuNode.Status.GPUs[0], w.gpuNode.Status.Blocker = bad(v1alpha1.ReasonHeldByOtherDriver), &v1alpha1.Finding{Reason: v1alpha1.ReasonDriverNotLoaded}
		}, v1alpha1.ReasonHeldByOtherDriver},
	} {
		t.Run(name, func(t *testing.T) {
			w := readyWorld()
			test.spoil(w)
			eventCount := w.settle(t)
			if w.gpuNode == nil {
				t.Fatal("the GPUNode is gone")
			}
			ready := meta.FindStatusCondition(w.gpuNode.Status.Conditions, v1alpha1.ConditionReady)
			if ready.Reason != string(test.want) {
				t.Errorf("Ready is %+v, want %s", ready, test.want)
			}
			if waiting := ready.Status == metav1.ConditionUnknown && test.want != v1alpha1.ReasonDraining; waiting && eventCount != 0 || !waiting && eventCount != 1 {
				t.Errorf("%d events for %s", eventCount, ready.Reason)
			}
		})
	}
}

func TestANodeWithNoGPUIsLetGoWithOthersLabelsIntact(t *testing.T) {
	w := readyWorld()
	w.gpuNode.Status.GPUs = nil
	w.node.Labels = map[string]string{"nvidia.com/gpu.present": "false"}
	if w.settle(t); w.gpuNode != nil || w.node.Labels[v1alpha1.LabelNoGPU] != "true" || w.node.Labels["nvidia.com/gpu.present"] != "false" {
		t.Errorf("the GPUNode is %+v and the labels are %v", w.gpuNode, w.node.Labels)
	}
}

func TestTheFirstReleasesMarkForNoGPUIsConvertedWithNoNewScan(t *testing.T) {
	w := readyWorld()
	w.node.Labels = map[string]string{v1alpha1.LabelNoGPU: "boot"}
	if w.settle(t); w.gpuNode != nil || w.node.Labels[v1alpha1.LabelNoGPU] != "true" || w.node.Annotations[v1alpha1.AnnotationScannedBoot] != "boot" {
		t.Errorf("the GPUNode is %+v, the labels are %v and the annotations %v", w.gpuNode, w.node.Labels, w.node.Annotations)
	}
}

func TestANodeWithNoGPUIsScannedAgainAfterAReboot(t *testing.T) {
	w := readyWorld()
	nodemarks.MarkNoGPU(w.node)
	w.node.Status.NodeInfo.BootID = "next"
	if w.settle(t); metav1.HasLabel(w.node.ObjectMeta, v1alpha1.LabelNoGPU) || metav1.HasAnnotation(w.node.ObjectMeta, v1alpha1.AnnotationScannedBoot) {
		t.Errorf("the node has the labels %v and the annotations %v", w.node.Labels, w.node.Annotations)
	}
}

// The agent may report before the next look, and a GPUNode that is ready at its first verdict is not swept.
func TestANewGPUNodeHasAVerdictAtOnceOnlyAfterAnotherPlugin(t *testing.T) {
	for _, hadPlugin := range []bool{true, false} {
		w := readyWorld()
		if w.gpuNode.Name = "another"; !hadPlugin {
			w.node.Status.Allocatable = nil
		}
		r, _ := w.reconciler(t)
		again, err := r.reconcile(t.Context(), "n")
		gpuNode := &v1alpha1.GPUNode{}
		if err := errors.Join(err, r.Client.Get(t.Context(), client.ObjectKey{Name: "n"}, gpuNode)); err != nil {
			t.Fatal(err)
		}
		if hasVerdict := len(gpuNode.Status.Conditions) > 0; hasVerdict != hadPlugin || !hasVerdict && again == 0 {
			t.Errorf("with hadPlugin %t the conditions are %v, and the next look is in %s", hadPlugin, gpuNode.Status.Conditions, again)
		}
	}
}
