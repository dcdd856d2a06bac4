package operation

import (
	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/model/findings"
)

// Handover retires NVIDIA's toolkit and driver pods, or lets that driver return.
var Handover = &Kind{
	Name: "Handover", StateFile: "handover.json",
	Field:   func(r *v1alpha1.Report) **v1alpha1.Maintenance { return &r.Handover },
	Problem: handoverFailed,
	request: requestHandover,
	allowed: func(spec *v1alpha1.GPUNodeSpec, m *v1alpha1.Maintenance) bool { return m.ID == spec.Handover.Change },
	reach:   gpuPodsUnlessSpared,
}

// HandoverBegun is also true of work that has run out of time, since NVIDIA's pods do not come back for that.
func HandoverBegun(spec *v1alpha1.NodeHandover, latest *v1alpha1.Maintenance) bool {
	return latest.In(v1alpha1.MaintenanceWorking, v1alpha1.MaintenanceFailed) && latest.ID == spec.Change
}

func requestHandover(node *Node, latest *v1alpha1.Maintenance) *Request {
	switch spec := &node.Spec.Handover; {
	case HandoverBegun(spec, latest):
		return Undecided
	case spec.Step == v1alpha1.HandoverRetire:
		return &Request{Maintenance: v1alpha1.Maintenance{ID: spec.Change, Purpose: "the switch from NVIDIA's toolkit and driver"}}
	case spec.Step == v1alpha1.HandoverRelease && node.Facts.Driver.Ours:
		return &Request{Maintenance: v1alpha1.Maintenance{ID: spec.Change, Purpose: "the switch back to NVIDIA's driver"}}
	}
	return nil
}

func handoverFailed(gpuNode *v1alpha1.GPUNode) *v1alpha1.Finding {
	if m := gpuNode.Status.Handover; m.In(v1alpha1.MaintenanceFailed) && m.ID == gpuNode.Spec.Handover.Change {
		return findings.New(v1alpha1.ReasonHandoverFailed, "The node has begun %s, and does not work as before: %s", m.Purpose, Evidence(m))
	}
	return nil
}
