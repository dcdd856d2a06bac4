package operation

import (
	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/model/findings"
)

// Runtime edits and restarts the container runtime.
var Runtime = &Kind{
	Name: "Runtime", StateFile: "runtime-change.json",
	Field:   func(r *v1alpha1.Report) **v1alpha1.Maintenance { return &r.RuntimeChange },
	Problem: runtimeChangeFailed,
	request: requestRuntimeChange,
	allowed: func(spec *v1alpha1.GPUNodeSpec, m *v1alpha1.Maintenance) bool { return m.ID == spec.Runtime.ChangeID() },
	reach:   gpuPodsUnlessSpared,
}

func requestRuntimeChange(node *Node, latest *v1alpha1.Maintenance) *Request {
	runtime, id := &node.Facts.Runtime, node.Spec.Runtime.ChangeID()
	failureStands := latest.In(v1alpha1.MaintenanceFailed) && latest.ID == id && (node.Spec.Runtime.Asks() || runtime.Edited)
	switch {
	case !runtime.Compared, failureStands:
		return Undecided
	case runtime.Change == nil:
		return nil
	}
	request := &Request{
		Maintenance: v1alpha1.Maintenance{ID: id, Purpose: runtime.Change.Purpose, SparesPods: !runtime.Change.EndsCDI}, Preparing: runtime.Change.Refused,
		Summary: "Restarts containerd with other settings, where the distribution lets gpuwright edit them. Pods keep running.",
	}
	if runtime.Change.EndsCDI {
		request.Summary = "Restarts containerd without CDI, which the GPU pods need in order to restart."
	}
	return request
}

func runtimeChangeFailed(gpuNode *v1alpha1.GPUNode) *v1alpha1.Finding {
	if m := gpuNode.Status.RuntimeChange; m.In(v1alpha1.MaintenanceFailed) {
		return findings.New(v1alpha1.ReasonRuntimeChangeFailed, "The node has undone %s. %s", m.Purpose, Evidence(m))
	}
	if settings := gpuNode.Status.RuntimeSettings; settings != nil && settings.Problem != nil {
		return findings.FromAgent(settings.Problem)
	}
	return nil
}
