package trim

import (
	"testing"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/model/policy"
)

func TestACachedGPUNodeStillTellsOfARefusedPowerLimit(t *testing.T) {
	set := policy.NewSet([]v1alpha1.GPUPolicy{{Spec: v1alpha1.GPUPolicySpec{GPUs: []v1alpha1.GPURule{{}}}}})
	gpuNode := &v1alpha1.GPUNode{Spec: set.Resolve(nil).Spec}
	gpuNode.Status.GPUs, gpuNode.Status.Warnings = []v1alpha1.GPU{{}}, []v1alpha1.Finding{{Reason: v1alpha1.ReasonPowerLimitNotSet}}
	if _, err := Transform(gpuNode); err != nil {
		t.Fatal(err)
	}
	status := set.Status("", []policy.Node{policy.NewNode(nil, gpuNode)})
	if status.Conditions[0].Reason != string(v1alpha1.ReasonPowerLimitNotSet) {
		t.Errorf("got %+v", status)
	}
}
