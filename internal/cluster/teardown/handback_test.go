package teardown

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/cluster/handover"
)

func TestNVIDIAsDriverPodStaysAwayFromADriverInUse(t *testing.T) {
	for _, test := range []struct{ asked, kept, restored bool }{{true, false, true}, {true, true, false}, {false, false, false}} {
		node := &corev1.Node{}
		node.Name, node.Labels = "n", map[string]string{v1alpha1.LabelDeployDriver: v1alpha1.AppName}
		record := handover.Record{Goal: handover.Retired, Stage: handover.Retired, DriverPod: true, Labels: map[string]*string{v1alpha1.LabelDeployDriver: new("true")}}
		record.Write(&node.ObjectMeta)
		_, remaining := (&Teardown{asked: map[string]bool{"n": test.asked}, driverKeptOn: map[string]bool{"n": test.kept}}).handBack(node)
		if restored := node.Labels[v1alpha1.LabelDeployDriver] == "true"; restored != test.restored || restored == (len(remaining) > 0) {
			t.Errorf("%+v leaves %v and %+v", test, node.Labels, remaining)
		}
	}
}
