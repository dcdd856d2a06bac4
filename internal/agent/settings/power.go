package settings

import (
	"cmp"
	"context"
	"sync"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/model/findings"
	"github.com/gpuwright/gpuwright/internal/node/inventory"
)

// LimitPower gives each card in service its rule's limit, or the one that it had before there was such a rule. It disturbs no pod.
func (m *Manager) LimitPower(ctx context.Context, s *inventory.Survey, gpus []v1alpha1.GPU) *v1alpha1.Finding {
	var group sync.WaitGroup
	failures := make([]*v1alpha1.Finding, len(s.Cards))
	for i := range s.Cards {
		found := &s.Cards[i]
		rule, r := found.RuleOf(m.inForce.Rules), m.Records[found.UUID]
		if gpus[i].State != v1alpha1.GPUHealthy || r == nil || !m.cardOf(found.UUID).intact || checkPower(&rule, found.Probed) != nil {
			continue
		}
		current, wanted := found.Probed.PowerLimitMilliwatts, cmp.Or(milliwatts(&rule), r.PowerBefore)
		if wanted == 0 || wanted == current {
			if rule.PowerLimitWatts == 0 {
				r.PowerBefore = 0
			}
			continue
		}
		r.PowerBefore = cmp.Or(r.PowerBefore, current)
		err := m.Save()
		group.Go(func() {
			if err == nil {
				err = m.Changer.LimitPower(ctx, found.PCIAddress, wanted)
			}
			if err != nil {
				failures[i] = findings.New(v1alpha1.ReasonPowerLimitNotSet, "GPU %d (%s) has not got its limit of %d W: %v", found.Index, found.PCIAddress, wanted/1000, err)
				return
			}
			found.Probed.PowerLimitMilliwatts = wanted
		})
	}
	group.Wait()
	return cmp.Or(failures...)
}
