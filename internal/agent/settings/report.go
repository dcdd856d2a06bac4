package settings

import (
	"cmp"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/model/findings"
)

// Describe says in a report how each card is offered, and takes those out of service that are between two layouts.
func (m *Manager) Describe(report *v1alpha1.Report) {
	if report.Refusal = m.refusal; m.inForce.DRA {
		report.DRA = &v1alpha1.DRAStatus{}
	}
	for i := range report.GPUs {
		gpu := &report.GPUs[i]
		r, c := cmp.Or(m.Records[gpu.UUID], &record{}), m.cards[gpu.UUID]
		if gpu.Offer, gpu.PowerLimitWatts = r.Offer, 0; c == nil || c.probed == nil {
			continue
		}
		if gpu.RuleOf(m.inForce.Rules).PowerLimitWatts != 0 {
			gpu.PowerLimitWatts = int32(c.probed.PowerLimitMilliwatts / 1000)
		}
		if report.Blocker != nil || !changeable(gpu) {
			continue
		}
		switch {
		case c.unfit != nil:
			gpu.State, gpu.Problem = v1alpha1.GPUUnhealthy, findings.New(v1alpha1.ReasonPolicyDoesNotFit, "The card cannot follow its rule: %v", c.unfit)
		case c.probed.MIGEnabled && c.probed.MIGError != "":
			gpu.State, gpu.Problem = v1alpha1.GPUUnhealthy, findings.New(v1alpha1.ReasonGPUQueryFailed, "Its MIG devices cannot be read: %s", c.probed.MIGError)
		case c.target == nil && gpu.RuleOf(m.inForce.Rules).MIGLayout == v1alpha1.MIGLayoutEnabled:
			gpu.State, gpu.Problem = v1alpha1.GPUWithheld, findings.New(v1alpha1.ReasonNoMIGDevices, "MIG is on with no devices, as the layout all-enabled asks")
		case c.target == nil && r.Offer.MIG != "" && len(gpu.MIGDevices) == 0:
			gpu.State, gpu.Problem = v1alpha1.GPUUnhealthy, findings.New(v1alpha1.ReasonPolicyDoesNotFit, "Its rule offers the existing MIG devices, and it has none")
		case c.target == nil:
		case !c.intact && c.failure != nil:
			gpu.State, gpu.Problem = v1alpha1.GPUUnhealthy, c.failure
		case !c.intact:
			gpu.State, gpu.Problem = v1alpha1.GPUWithheld, changing(*c.target)
		case m.covers(gpu.Index, v1alpha1.MaintenanceDraining):
			gpu.State, gpu.Problem = v1alpha1.GPUWithheld, findings.New(v1alpha1.ReasonDraining, "The card is withheld for its change to %s", c.target)
		}
	}
}
