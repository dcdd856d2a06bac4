package workload

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/cli/overview"
)

// A runtime does not always report these, so a lab cannot provoke them.
func TestWhichEndOfAContainerCounts(t *testing.T) {
	now := time.Now()
	ended := func(reason string) corev1.ContainerState {
		return corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{Reason: reason, ExitCode: 137}}
	}
	running := func(age time.Duration) corev1.ContainerState {
		return corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: metav1.NewTime(now.Add(-age))}}
	}
	for name, test := range map[string]struct {
		state, last corev1.ContainerState
		want        v1alpha1.Reason
	}{
		"killed for memory":     {ended("OOMKilled"), corev1.ContainerState{}, v1alpha1.ReasonContainerOutOfMemory},
		"and just restarted":    {running(time.Second), ended("OOMKilled"), v1alpha1.ReasonContainerOutOfMemory},
		"and long since well":   {running(time.Hour), ended("OOMKilled"), ""},
		"and then completed":    {corev1.ContainerState{Terminated: &corev1.ContainerStateTerminated{}}, ended("OOMKilled"), ""},
		"back after the reboot": {running(time.Second), ended("Unknown"), ""},
	} {
		pod := &corev1.Pod{Status: corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{{State: test.state, LastTerminationState: test.last}}}}
		got := (&Examiner{now: now}).containerFailure(t.Context(), pod)
		if (got == nil) != (test.want == "") || got != nil && got.Reason != test.want {
			t.Errorf("%s: got %+v, want %q", name, got, test.want)
		}
		// Plain doctor has to list the pod even in a moment in which it is Ready.
		pod.Spec.ResourceClaims = []corev1.PodResourceClaim{{Name: "gpu"}}
		pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
		admin := &Examiner{now: now, seesNodes: true, state: &overview.Overview{}}
		if stuck := admin.mayBeStuck(pod); test.last.Terminated != nil && stuck != (test.want != "") {
			t.Errorf("%s: mayBeStuck is %v", name, stuck)
		}
	}
}
