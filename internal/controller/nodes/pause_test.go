package nodes

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/cluster/nodemarks"
	"github.com/gpuwright/gpuwright/internal/model/readiness"
)

// timeline reconciles one node on a clock that the test moves.
type timeline struct {
	*world
	t   *testing.T
	r   *Reconciler
	now time.Time
}

func newTimeline(t *testing.T, prepare func(*world)) *timeline {
	t.Helper()
	l := &timeline{world: readyWorld(), t: t, now: time.Now()}
	l.gpuNode.Status.Registered = []v1alpha1.RegisteredResource{{Name: v1alpha1.ResourceGPU, Allocatable: 1}}
	prepare(l.world)
	l.r, _ = l.reconciler(t)
	l.r.Now = func() time.Time { return l.now }
	return l
}

// wantAfter lets time pass, reconciles, and compares what the scheduler and the agent see.
func (l *timeline) wantAfter(wait time.Duration, want string) {
	l.t.Helper()
	l.now, l.node, l.gpuNode = l.now.Add(wait), &corev1.Node{}, &v1alpha1.GPUNode{}
	_, err := l.r.reconcile(l.t.Context(), "n")
	key := client.ObjectKey{Name: "n"}
	if err := errors.Join(err, l.r.Client.Get(l.t.Context(), key, l.node), l.r.Client.Get(l.t.Context(), key, l.gpuNode)); err != nil {
		l.t.Fatal(err)
	}
	got := fmt.Sprintf("tainted=%t allocatable=%s granted=%t %s", nodemarks.Tainted(l.node), l.node.Status.Allocatable.Name(v1alpha1.ResourceGPU, resource.DecimalSI),
		l.gpuNode.Status.Paused(), meta.FindStatusCondition(l.gpuNode.Status.Conditions, v1alpha1.ConditionReady).Reason)
	if got != want {
		l.t.Fatalf("got  %s\nwant %s", got, want)
	}
}

func (l *timeline) must(err error) {
	l.t.Helper()
	if err != nil {
		l.t.Fatal(err)
	}
}

func requestPause(w *world) { w.gpuNode.Status.PauseRequest = &v1alpha1.PauseRequest{ID: "a"} }

func TestAPauseIsGrantedOnceTheBoundPodsAreAdmitted(t *testing.T) {
	l := newTimeline(t, requestPause)
	bound := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{Namespace: "team", Name: "job"}, Spec: corev1.PodSpec{NodeName: "n", Containers: []corev1.Container{{
		Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{v1alpha1.ResourceGPU: resource.MustParse("1")}},
	}}}}
	l.r.Drainer.Live = onlyPod{l.r.Client, bound}
	l.wantAfter(0, "tainted=true allocatable=1 granted=false SchedulingPaused")
	l.wantAfter(2*schedulerLag, "tainted=true allocatable=1 granted=false SchedulingPaused")
	bound.Status.StartTime = new(metav1.Now())
	l.wantAfter(admissionPoll, "tainted=true allocatable=0 granted=false SchedulingPaused")
	l.wantAfter(schedulerLag, "tainted=true allocatable=0 granted=true SchedulingPaused")

	l.gpuNode.Status.PauseRequest = nil
	l.must(l.r.Client.Status().Update(t.Context(), l.gpuNode))
	l.wantAfter(0, "tainted=false allocatable=1 granted=false GPUsReady")
}

func TestAChangeWaitsForTheKubeletsNextTryAtAPodThatWasJustBound(t *testing.T) {
	l := newTimeline(t, requestPause)
	bound := &corev1.Pod{Spec: corev1.PodSpec{NodeName: "n", Containers: []corev1.Container{{
		Resources: corev1.ResourceRequirements{Requests: corev1.ResourceList{v1alpha1.ResourceGPU: resource.MustParse("1")}},
	}}}}
	bound.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodScheduled, LastTransitionTime: metav1.NewTime(l.now.Add(2*admissionPatience - kubeletRetry))}}
	l.r.Drainer.Live = onlyPod{l.r.Client, bound}
	l.wantAfter(0, "tainted=true allocatable=1 granted=false SchedulingPaused")
	l.wantAfter(admissionPatience+schedulerLag, "tainted=true allocatable=1 granted=false SchedulingPaused")
	l.wantAfter(admissionPatience, "tainted=true allocatable=0 granted=false SchedulingPaused")
}

func TestAPauseEndsIfItsAgentDoesNotComeBack(t *testing.T) {
	l := newTimeline(t, requestPause)
	l.r.Drainer.Live = onlyPod{l.r.Client, &corev1.Pod{}}
	l.wantAfter(0, "tainted=true allocatable=1 granted=false SchedulingPaused")
	l.wantAfter(schedulerLag, "tainted=true allocatable=0 granted=false SchedulingPaused")
	l.wantAfter(longestPause, "tainted=false allocatable=0 granted=false WaitingForKubelet")
}

func TestAReplacementWaitsWhileTooManyHaveNotComeUp(t *testing.T) {
	replacement := &v1alpha1.PauseRequest{ID: "a", Replacement: true}
	l := newTimeline(t, func(w *world) { w.gpuNode.Status.PauseRequest = replacement })
	stuck := &v1alpha1.GPUNode{ObjectMeta: metav1.ObjectMeta{Name: "stuck"}}
	l.must(l.r.Client.Create(t.Context(), stuck))
	stuck.Status.PauseRequest, stuck.Status.PauseGranted = replacement, "a"
	l.must(l.r.Client.Status().Update(t.Context(), stuck))
	l.wantAfter(0, "tainted=false allocatable=1 granted=false GPUsReady")

	stuck.Status.PauseGranted, stuck.Status.Conditions = "", []metav1.Condition{{Type: v1alpha1.ConditionReady, Reason: string(v1alpha1.ReasonPodFailing)}}
	l.must(l.r.Client.Status().Update(t.Context(), stuck))
	l.wantAfter(0, "tainted=false allocatable=1 granted=false GPUsReady")

	stuck.Status.Conditions[0].Reason = string(v1alpha1.ReasonNodeNotReady)
	l.must(l.r.Client.Status().Update(t.Context(), stuck))
	l.wantAfter(0, "tainted=true allocatable=1 granted=false SchedulingPaused")
}

func TestAnAgentGetsAPauseOnANodeThatItIsToLeave(t *testing.T) {
	l := newTimeline(t, requestPause)
	l.r.Selector = labels.Nothing()
	l.wantAfter(0, "tainted=true allocatable=1 granted=false SchedulingPaused")
}

func TestAStoppedAgentDoesNotHoldAnotherPluginAtZero(t *testing.T) {
	l := newTimeline(t, func(w *world) {
		w.gpuNode.Status.ReadyBootID, w.agent.Status = "boot", corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{{}}}
	})
	l.wantAfter(0, "tainted=false allocatable=0 granted=false WaitingForAgent")
	l.node.Status.Allocatable[v1alpha1.ResourceGPU] = resource.MustParse("4")
	l.must(l.r.Client.Status().Update(t.Context(), l.node))
	l.wantAfter(2*kubeletCaughtUp, "tainted=false allocatable=4 granted=false WaitingForAgent")
}

func TestAllocatableFollowsWhatTheKubeletHasLost(t *testing.T) {
	for name, test := range map[string]struct {
		prepare func(*world)
		want    string
	}{
		"nothing":              {func(*world) {}, "allocatable=1 granted=false GPUsReady"},
		"the kubelet restarts": {func(w *world) { w.gpuNode.Status.Registered[0].Allocatable = 0 }, "allocatable=0 granted=false WaitingForKubelet"},
		"the agent is killed": {func(w *world) {
			w.agent.Status = corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{{State: corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{}}}}}
		}, "allocatable=0 granted=false WaitingForAgent"},
		"a report of the last boot": {func(w *world) {
			w.gpuNode.Status.Registered[0].Allocatable, w.node.Status.NodeInfo.BootID = 0, "next"
		}, "allocatable=1 granted=false WaitingForAgent"},
		"our agent is replaced beside another plugin": {func(w *world) {
			w.gpuNode.Status.Registered, w.gpuNode.Status.Blocker = nil, &v1alpha1.Finding{Reason: v1alpha1.ReasonRivalPlugin}
			w.gpuNode.Status.PauseRequest = &v1alpha1.PauseRequest{ID: "a", Replacement: true}
		}, "allocatable=1 granted=true RivalPlugin"},
	} {
		t.Run(name, func(t *testing.T) {
			newTimeline(t, func(w *world) { w.gpuNode.Status.ReadyBootID = "boot"; test.prepare(w) }).wantAfter(0, "tainted=false "+test.want)
		})
	}
}

// onlyPod answers every list of pods with one pod, as the fake client cannot select on what a field is not.
type onlyPod struct {
	client.Reader
	pod *corev1.Pod
}

func (o onlyPod) List(ctx context.Context, list client.ObjectList, _ ...client.ListOption) error {
	if pods, isPods := list.(*corev1.PodList); isPods {
		pods.Items = []corev1.Pod{*o.pod}
		return nil
	}
	return o.Reader.List(ctx, list)
}

// A patch replaces a Node's taints whole, so one that is made from an older Node must not get through.
func TestATaintThatSomebodyHasJustAddedOutlastsOurWrites(t *testing.T) {
	w := readyWorld()
	r, _ := w.reconciler(t)
	cached, key := &corev1.Node{}, client.ObjectKeyFromObject(w.node)
	if err := r.Client.Get(t.Context(), key, cached); err != nil {
		t.Fatal(err)
	}
	stored := cached.DeepCopy()
	stored.Spec.Taints = []corev1.Taint{{Key: "example.com/theirs", Effect: corev1.TaintEffectNoSchedule}}
	if err := errors.Join(r.Client.Update(t.Context(), stored), r.setAllocatable(t.Context(), cached, readiness.Counts{v1alpha1.ResourceGPU: 0}),
		r.editNode(t.Context(), cached, func(node *corev1.Node) { nodemarks.SetTaint(node, true) }), r.Client.Get(t.Context(), key, stored)); err != nil {
		t.Fatal(err)
	}
	if len(stored.Spec.Taints) != 2 {
		t.Errorf("the taints are %v", stored.Spec.Taints)
	}
}
