package findings

import (
	"os"
	"regexp"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
)

func read(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}

func TestEveryReasonHasAnEntryAndAFixIfItNeedsOne(t *testing.T) {
	source := ""
	for _, file := range []string{"conditions.go", "conditions_gpu.go", "conditions_policy.go"} {
		source += read(t, "../../../api/v1alpha1/"+file)
	}
	for _, declared := range regexp.MustCompile(`Reason = "(\w+)"`).FindAllStringSubmatch(source, -1) {
		entry := byReason[v1alpha1.Reason(declared[1])]
		if entry.Meaning == "" || (entry.State == Failed || entry.State == Warning) != (entry.Fix != "") {
			t.Errorf("%s has the entry %+v", declared[1], entry)
		}
	}
}

func TestAnOutcomeSurvivesACondition(t *testing.T) {
	for _, outcome := range []Outcome{
		Explain(New(v1alpha1.ReasonWaitingForAgent, "Waiting")),
		Explain(New(v1alpha1.ReasonGPUsReady, "A node that needs no fix says Fix: run this.")),
		Explain(New(v1alpha1.ReasonPrivilegedDisallowed, "A node says Fix: run this."), "kubeadm", "charmed"),
	} {
		var status v1alpha1.ExplainedConditions
		SetConditions(&status, Explain(New(v1alpha1.ReasonDriverNotLoaded, "An earlier cause")), 1)
		SetConditions(&status, outcome, 2)
		if got, generation := OfCondition(&status, v1alpha1.ConditionReady); got != outcome || generation != 2 {
			t.Errorf("%+v comes back as %+v", outcome, got)
		}
	}
}

func TestOnlyARefusalThatStillHoldsIsReported(t *testing.T) {
	at := func(second int64) metav1.Time { return metav1.Unix(second, 0) }
	refusal := func(second int64, message string) corev1.Event {
		return corev1.Event{Reason: EventFailedCreate, LastTimestamp: at(second), Message: "Error creating: " + message}
	}
	events := []corev1.Event{
		refusal(20, `pods "a" is forbidden: exceeded quota: tight`),
		refusal(10, `pods "a" is forbidden: violates PodSecurity "baseline:latest"`),
		refusal(25, `pods "a" is forbidden: status unknown for quota: gpuwright-critical-pods`),
	}
	if got := OfAgents(&appsv1.DaemonSet{}, events, nil); got == nil || got.Reason != v1alpha1.ReasonQuotaExceeded {
		t.Errorf("got %+v, want the latest lasting refusal", got)
	}
	if got := OfAgents(&appsv1.DaemonSet{}, events, []corev1.Pod{{ObjectMeta: metav1.ObjectMeta{CreationTimestamp: at(21)}}}); got != nil {
		t.Errorf("got %+v, although a pod was admitted since", got)
	}
}

func TestWaitingNeverLooksBroken(t *testing.T) {
	var status v1alpha1.ExplainedConditions
	for _, step := range []struct {
		reason v1alpha1.Reason
		want   string
	}{
		{v1alpha1.ReasonWaitingForAgent, "Ready=Unknown Reconciling=True"},
		{v1alpha1.ReasonDriverNotLoaded, "Ready=False Stalled=True"},
		{"FromALaterRelease", "Ready=False Stalled=True"},
		{v1alpha1.ReasonGPUsHidden, "Ready=False"},
		{v1alpha1.ReasonGPUsReady, "Ready=True"},
	} {
		SetConditions(&status, Explain(New(step.reason, "evidence")), 1)
		var got []string
		for _, condition := range status.Conditions {
			got = append(got, condition.Type+"="+string(condition.Status))
		}
		if strings.Join(got, " ") != step.want {
			t.Errorf("%s gives %v, want %s", step.reason, got, step.want)
		}
	}
}

func TestOfPod(t *testing.T) {
	for _, test := range []struct {
		waiting, message string
		last             corev1.ContainerStateTerminated
		want             v1alpha1.Reason
	}{
		{waiting: "ContainerCreating"},
		{waiting: "CreateContainerError", message: `path "/" is mounted on "/" but it is not a shared or slave mount`, want: v1alpha1.ReasonRootNotShared},
		{waiting: "CrashLoopBackOff", last: corev1.ContainerStateTerminated{ExitCode: 78}, want: v1alpha1.ReasonPodFailing},
		{waiting: "ImagePullBackOff", want: v1alpha1.ReasonImagePullFailed},
		{waiting: "CrashLoopBackOff", last: corev1.ContainerStateTerminated{ExitCode: 1}, want: v1alpha1.ReasonPodFailing},
		{waiting: "CrashLoopBackOff", last: corev1.ContainerStateTerminated{ExitCode: 137, Reason: "OOMKilled"}, want: v1alpha1.ReasonPodFailing},
		{waiting: "CrashLoopBackOff", last: corev1.ContainerStateTerminated{ExitCode: 255, Reason: "Unknown"}},
	} {
		pod := &corev1.Pod{Status: corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{{
			State:                corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: test.waiting, Message: test.message}},
			LastTerminationState: corev1.ContainerState{Terminated: &test.last},
		}}}}
		var got v1alpha1.Reason
		if finding := OfPod(pod); finding != nil {
			got = finding.Reason
		}
		if got != test.want {
			t.Errorf("%s after %+v gives %q, want %q", test.waiting, test.last, got, test.want)
		}
	}
}
