package operation

import (
	"slices"
	"testing"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
)

func TestEachFieldOfAReportHasItsKind(t *testing.T) {
	var report v1alpha1.Report
	for _, kind := range Kinds {
		*kind.Field(&report) = &v1alpha1.Maintenance{}
	}
	if all := report.Maintenances(); len(all) != len(Kinds) || slices.Contains(all, nil) {
		t.Errorf("the report has %v", all)
	}
}

func TestANodeCannotInventARequest(t *testing.T) {
	for _, kind := range Kinds {
		gpuNode := &v1alpha1.GPUNode{}
		gpuNode.Spec.Driver.Change, gpuNode.Spec.Health.Repair, gpuNode.Spec.Maintenance = "ours", v1alpha1.RecoveryReset, &v1alpha1.MaintenanceGrant{ID: "its own"}
		*kind.Field(&gpuNode.Status.Report) = &v1alpha1.Maintenance{ID: "its own", Phase: v1alpha1.MaintenanceDraining, Recovery: v1alpha1.RecoveryReboot}
		if len(All(gpuNode)) > 0 || Granted(gpuNode).Kind != nil {
			t.Errorf("a request of kind %s counts", kind.Name)
		}
	}
}

func TestOnlyARepairCanHaveAllPodsEvicted(t *testing.T) {
	for _, kind := range Kinds {
		if op := (Operation{kind, &v1alpha1.Maintenance{Recovery: v1alpha1.RecoveryReboot}}); (op.Reach() == AllPods) != (kind == Repair) {
			t.Errorf("%s has the reach %d", kind.Name, op.Reach())
		}
	}
}
