package operation

import (
	"fmt"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/base/text"
	"github.com/gpuwright/gpuwright/internal/model/device"
	"github.com/gpuwright/gpuwright/internal/model/findings"
)

// Repair resets a faulty GPU, or reboots its node.
var Repair = &Kind{
	Name: "Repair", StateFile: "repair.json",
	Field:   func(r *v1alpha1.Report) **v1alpha1.Maintenance { return &r.Repair },
	Problem: repairsExhausted,
	request: requestRepair,
	allowed: func(spec *v1alpha1.GPUNodeSpec, m *v1alpha1.Maintenance) bool { return spec.Health.Allows(m.Recovery) },
	reach: func(m *v1alpha1.Maintenance) Reach {
		if m.Recovery == v1alpha1.RecoveryReboot {
			return AllPods
		}
		return NamedPods
	},
}

// requestRepair puts a reboot first, as that is a try for every card.
func requestRepair(node *Node, latest *v1alpha1.Maintenance) *Request {
	if !node.Facts.Examined || latest.In(v1alpha1.MaintenanceWorking) {
		return Undecided
	}
	var faulty *device.Device
	var remedy v1alpha1.Recovery
	for i := range node.Devices {
		if next := remedyFor(&node.Devices[i], node); next != "" && (faulty == nil || next == v1alpha1.RecoveryReboot && remedy != next) {
			faulty, remedy = &node.Devices[i], next
		}
	}
	if faulty == nil || node.Facts.Unsettled() {
		return nil
	}
	request := &Request{Maintenance: v1alpha1.Maintenance{
		ID:       v1alpha1.Fingerprint(faulty.UUID, faulty.PCIAddress, faulty.Fault.Since, faulty.Fault.Repairs, remedy, node.Facts.BootID),
		Recovery: remedy, GPU: faulty.PCIAddress, Purpose: fmt.Sprint("the reboot for GPU ", faulty.Index),
	}, Summary: fmt.Sprintf("Reboots the node for GPU %d.", faulty.Index)}
	obstacle := node.Facts.RepairObstacles.Reboot
	if remedy == v1alpha1.RecoveryReset {
		request.Purpose, request.Summary = fmt.Sprint("the reset of GPU ", faulty.Index), fmt.Sprintf("Resets GPU %d.", faulty.Index)
		obstacle = node.Facts.RepairObstacles.Reset
	}
	if obstacle != "" { // no pod is evicted for a repair that this node cannot make
		request.Preparing, request.Problem = true, findings.New(v1alpha1.ReasonRepairBlocked, "%s", obstacle)
	}
	return request
}

// remedyFor returns the next repair that the policy allows for a card, or nothing.
func remedyFor(d *device.Device, node *Node) v1alpha1.Recovery {
	policy, fault := &node.Spec.Health, d.Fault
	if d.State != v1alpha1.GPUUnhealthy || fault == nil || fault.Since.IsZero() || !policy.Allows(fault.Recovery) || fault.Repairs >= policy.RepairLimit() {
		return ""
	}
	if (fault.ResetTried || node.Facts.RepairObstacles.Reset != "") && policy.Allows(v1alpha1.RecoveryReboot) {
		return v1alpha1.RecoveryReboot
	}
	return fault.Recovery
}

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
