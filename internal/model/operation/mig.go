package operation

import (
	"slices"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/base/text"
	"github.com/gpuwright/gpuwright/internal/model/facts"
	"github.com/gpuwright/gpuwright/internal/model/mig"
)

// MIG changes the layouts of some cards. Its failures are those cards' own problems.
var MIG = &Kind{
	Name: "MIG", StateFile: "mig.json",
	Field:   func(r *v1alpha1.Report) **v1alpha1.Maintenance { return &r.MIGChange },
	Problem: func(*v1alpha1.GPUNode) *v1alpha1.Finding { return nil },
	request: requestMIGChange,
	allowed: aboutSomeCards,
	reach:   func(*v1alpha1.Maintenance) Reach { return NamedPods },
}

// MIGChangeID is the same on all nodes that give the same cards the same layouts.
func MIGChangeID(indices []int32, layouts []mig.Layout) string {
	return v1alpha1.Fingerprint(indices, layouts)
}

// MaySetUpDevices is false while the node's policy is not known, or its driver is being proved or changed.
func (n *Node) MaySetUpDevices() bool {
	return n.Facts.Examined && !n.Blocked && !n.Spec.Provisional && !n.Facts.Driver.Unproven
}

// requestMIGChange is for the cards that are in service or have a user. Any other has nothing to lose, and changes at once.
func requestMIGChange(node *Node, latest *v1alpha1.Maintenance) *Request {
	if !node.MaySetUpDevices() || latest.In(v1alpha1.MaintenanceWorking) {
		return Undecided
	}
	request := &Request{}
	var layouts []mig.Layout
	var holders facts.Holdings
	for i := range node.Devices {
		if d := &node.Devices[i]; d.NeedsSplit && d.Operable() && (d.Intact || !d.Splitting && d.Users() != nil) {
			request.Indices, layouts = append(request.Indices, d.Index), append(layouts, d.Layout)
			holders = append(holders, d.Holdings...)
		}
	}
	switch {
	case len(layouts) > 0:
		const maxPurpose = 128
		change := text.GPUs(request.Indices)
		if len(slices.CompactFunc(slices.Clone(layouts), mig.Layout.Equal)) == 1 {
			change += " to " + layouts[0].String()
		}
		request.ID, request.Purpose, request.Pods = MIGChangeID(request.Indices, layouts), text.Line("the MIG change on "+change, maxPurpose), holders.Pods()
		request.Summary = "Changes the MIG layout of " + change + "."
		return request
	case latest.In(v1alpha1.MaintenanceFailed): // which keeps other nodes from the same
		return Undecided
	}
	return nil
}
