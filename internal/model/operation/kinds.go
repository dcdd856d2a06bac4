package operation

import (
	"cmp"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/base/text"
	"github.com/gpuwright/gpuwright/internal/model/findings"
)

// Kinds are in the order in which a node makes them. A faulty card could fail a change of driver, so a repair is first,
// and both come before MIG, whose layouts they destroy.
var Kinds = []*Kind{Repair, Driver, Handover, MIG, Runtime}

// Repair resets a faulty GPU, or reboots its node.
var Repair = &Kind{
	Name: "Repair", StateFile: "repair.json",
	Field:   func(r *v1alpha1.Report) **v1alpha1.Maintenance { return &r.Repair },
	Problem: repairsExhausted,
	allowed: func(spec *v1alpha1.GPUNodeSpec, m *v1alpha1.Maintenance) bool { return spec.Health.Allows(m.Recovery) },
	reach: func(m *v1alpha1.Maintenance) Reach {
		if m.Recovery == v1alpha1.RecoveryReboot {
			return AllPods
		}
		return NamedPods
	},
}

// Driver replaces the driver that gpuwright has installed.
var Driver = &Kind{
	Name: "Driver", StateFile: "maintenance.json",
	Field:   func(r *v1alpha1.Report) **v1alpha1.Maintenance { return &r.Maintenance },
	Problem: driverChangeFailed,
	allowed: func(spec *v1alpha1.GPUNodeSpec, m *v1alpha1.Maintenance) bool { return m.ID == spec.Driver.Change },
	reach:   gpuPodsUnlessSpared,
}

// Handover retires NVIDIA's toolkit and driver pods, or lets that driver return.
var Handover = &Kind{
	Name: "Handover", StateFile: "handover.json",
	Field:   func(r *v1alpha1.Report) **v1alpha1.Maintenance { return &r.Handover },
	Problem: handoverFailed,
	allowed: func(spec *v1alpha1.GPUNodeSpec, m *v1alpha1.Maintenance) bool { return m.ID == spec.Handover.Change },
	reach:   gpuPodsUnlessSpared,
}

// MIG changes the layouts of some cards. Its failures are those cards' own problems.
var MIG = &Kind{
	Name: "MIG", StateFile: "mig.json",
	Field:   func(r *v1alpha1.Report) **v1alpha1.Maintenance { return &r.MIGChange },
	Problem: func(*v1alpha1.GPUNode) *v1alpha1.Finding { return nil },
	// Only the node knows which layouts its cards have, so the spec has no ID to compare with.
	allowed: func(spec *v1alpha1.GPUNodeSpec, m *v1alpha1.Maintenance) bool {
		return len(m.Indices) > 0 && m.ID != spec.Driver.Change && m.ID != spec.Runtime.ChangeID()
	},
	reach: func(*v1alpha1.Maintenance) Reach { return NamedPods },
}

// Runtime edits and restarts the container runtime.
var Runtime = &Kind{
	Name: "Runtime", StateFile: "runtime-change.json",
	Field:   func(r *v1alpha1.Report) **v1alpha1.Maintenance { return &r.RuntimeChange },
	Problem: runtimeChangeFailed,
	allowed: func(spec *v1alpha1.GPUNodeSpec, m *v1alpha1.Maintenance) bool { return m.ID == spec.Runtime.ChangeID() },
	reach:   gpuPodsUnlessSpared,
}

func gpuPodsUnlessSpared(m *v1alpha1.Maintenance) Reach {
	if m.SparesPods {
		return NoPods
	}
	return GPUPods
}

// Evidence returns what a maintenance's problem says, which may be nothing.
func Evidence(m *v1alpha1.Maintenance) string { return cmp.Or(m.Problem, &v1alpha1.Finding{}).Evidence }

func repairsExhausted(gpuNode *v1alpha1.GPUNode) *v1alpha1.Finding {
	if repair := gpuNode.Status.Repair; repair.Pending() || repair.In(v1alpha1.MaintenanceWorking) {
		return nil
	}
	health := &gpuNode.Spec.Health
	for _, gpu := range gpuNode.Status.GPUs {
		if fault := gpu.Fault; fault != nil && gpu.State == v1alpha1.GPUUnhealthy && health.Allows(fault.Recovery) && fault.Repairs >= health.RepairLimit() {
			return findings.New(v1alpha1.ReasonRepairsExhausted, "GPU %d (%s) has had %s, and gets no more", gpu.Index, gpu.PCIAddress, text.Count(int(fault.Repairs), "repair"))
		}
	}
	return nil
}

func driverChangeFailed(gpuNode *v1alpha1.GPUNode) *v1alpha1.Finding {
	if m := gpuNode.Status.Maintenance; m.In(v1alpha1.MaintenanceFailed) && m.ID == gpuNode.Spec.Driver.Change {
		return findings.New(v1alpha1.ReasonMaintenanceFailed, "The node has undone %s, which failed: %s", m.Purpose, Evidence(m))
	}
	return nil
}

func handoverFailed(gpuNode *v1alpha1.GPUNode) *v1alpha1.Finding {
	if m := gpuNode.Status.Handover; m.In(v1alpha1.MaintenanceFailed) && m.ID == gpuNode.Spec.Handover.Change {
		return findings.New(v1alpha1.ReasonHandoverFailed, "The node has begun %s, and does not work as before: %s", m.Purpose, Evidence(m))
	}
	return nil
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
