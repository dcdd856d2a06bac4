package nodes

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/events"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/model/findings"
)

func TestOnlyANewNodesBriefWaitsGoUntold(t *testing.T) {
	now, gpuNode := time.Unix(0, 0), &v1alpha1.GPUNode{}
	r := &Reconciler{Now: func() time.Time { return now }}
	for i, step := range []struct {
		after  time.Duration
		reason v1alpha1.Reason
		told   bool
	}{
		{0, v1alpha1.ReasonNodeNotReady, false},
		{briefWait, v1alpha1.ReasonNodeNotReady, true},
		{time.Minute, v1alpha1.ReasonWaitingForAgent, false},
		{briefWait - time.Second, v1alpha1.ReasonWaitingForKubelet, false},
		{briefWait - time.Second, v1alpha1.ReasonWaitingForKubelet, false},
		{0, v1alpha1.ReasonDriverFailed, true},
		{0, v1alpha1.ReasonWaitingForKubelet, true},
		{0, v1alpha1.ReasonGPUsReady, true},
		{0, v1alpha1.ReasonNodeNotReady, true},
		{0, v1alpha1.ReasonWaitingForAgent, true},
	} {
		now = now.Add(step.after)
		if hold := r.holdVerdict(&corev1.Node{}, gpuNode, &assessment{ready: &v1alpha1.Finding{Reason: step.reason}}); (hold <= 0) != step.told {
			t.Fatalf("step %d, %s, is held for %s", i, step.reason, hold)
		}
		if step.told {
			gpuNode.Status.Conditions = []metav1.Condition{{Type: v1alpha1.ConditionReady, Reason: string(step.reason)}}
		}
		if step.reason == v1alpha1.ReasonGPUsReady {
			gpuNode.Status.ReadyBootID = "boot"
		}
	}
}

func TestANodeThatHasOfferedGPUsBeforeGetsItsVerdictAtOnce(t *testing.T) {
	for _, test := range []struct {
		resource corev1.ResourceName
		agent    *v1alpha1.Agent
		told     bool
	}{{v1alpha1.ResourceGPU, nil, true}, {"nvidia.com/mig-1g.10gb", nil, true}, {"example.com/nic", nil, false}, {v1alpha1.ResourceGPU, &v1alpha1.Agent{}, false}} {
		node, gpuNode := &corev1.Node{Status: corev1.NodeStatus{Allocatable: corev1.ResourceList{test.resource: {}}}}, &v1alpha1.GPUNode{}
		gpuNode.Status.Agent = test.agent
		r := &Reconciler{Now: time.Now}
		if hold := r.holdVerdict(node, gpuNode, &assessment{ready: &v1alpha1.Finding{Reason: v1alpha1.ReasonWaitingForAgent}}); (hold <= 0) != test.told {
			t.Errorf("%+v is held for %s", test, hold)
		}
	}
}

func TestOnlyGoodNewsOfNewNodesIsRationed(t *testing.T) {
	recorder := events.NewFakeRecorder(10)
	r := &Reconciler{Recorder: recorder}
	r.welcomes.First = 2
	returning := &v1alpha1.GPUNode{}
	returning.Status.ReadyBootID = "boot"
	for _, test := range []struct {
		gpuNode *v1alpha1.GPUNode
		reason  v1alpha1.Reason
		events  int
	}{{&v1alpha1.GPUNode{}, v1alpha1.ReasonGPUsReady, 2}, {&v1alpha1.GPUNode{}, v1alpha1.ReasonDriverFailed, 3}, {returning, v1alpha1.ReasonGPUsReady, 3}} {
		before := len(recorder.Events)
		for range 3 {
			r.announce(&corev1.Node{}, test.gpuNode, v1alpha1.ConditionReady, findings.Explain(findings.New(test.reason, "Evidence")))
		}
		if got := len(recorder.Events) - before; got != test.events {
			t.Errorf("%s has %d events, want %d", test.reason, got, test.events)
		}
	}
}
