package diagnose

import (
	"os"
	"regexp"
	"strings"
	"testing"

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

func TestEveryReasonHasAnEntryAFixAndADoc(t *testing.T) {
	doc := read(t, "../../docs/troubleshooting.md")
	declared := regexp.MustCompile(`Reason = "(\w+)"`).FindAllStringSubmatch(read(t, "../../api/v1alpha1/conditions.go"), -1)
	if len(declared) != len(catalog) {
		t.Errorf("the API has %d reasons and the catalog %d", len(declared), len(catalog))
	}
	for reason, entry := range catalog {
		if (entry.state == Failed) != (entry.fix != "") {
			t.Errorf("%s is %s, with the fix %q", reason, entry.state, entry.fix)
		}
		if !strings.Contains(doc, "`"+string(reason)+"`") {
			t.Errorf("docs/troubleshooting.md lacks %s", reason)
		}
	}
}

func TestWaitingNeverLooksBroken(t *testing.T) {
	var conditions []metav1.Condition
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
		SetConditions(&conditions, New(step.reason, "evidence"), 1)
		var got []string
		for _, condition := range conditions {
			got = append(got, condition.Type+"="+string(condition.Status))
		}
		if strings.Join(got, " ") != step.want {
			t.Errorf("%s gives %v, want %s", step.reason, got, step.want)
		}
	}
}

func TestOfPod(t *testing.T) {
	for _, test := range []struct {
		waiting string
		last    corev1.ContainerStateTerminated
		want    v1alpha1.Reason
	}{
		{waiting: "ContainerCreating"},
		{waiting: "ImagePullBackOff", want: v1alpha1.ReasonImagePullFailed},
		{waiting: "CrashLoopBackOff", last: corev1.ContainerStateTerminated{ExitCode: 1}, want: v1alpha1.ReasonPodFailing},
		{waiting: "CrashLoopBackOff", last: corev1.ContainerStateTerminated{ExitCode: 137, Reason: "OOMKilled"}, want: v1alpha1.ReasonPodFailing},
		{waiting: "CrashLoopBackOff", last: corev1.ContainerStateTerminated{ExitCode: 255, Reason: "Unknown"}},
	} {
		pod := &corev1.Pod{Status: corev1.PodStatus{ContainerStatuses: []corev1.ContainerStatus{{
			State:                corev1.ContainerState{Waiting: &corev1.ContainerStateWaiting{Reason: test.waiting}},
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
