package settings

import (
	"cmp"
	"context"
	"sync"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/agent/engine"
	"github.com/gpuwright/gpuwright/internal/model/findings"
)

func (m *Manager) limitPower(ctx context.Context, pass *engine.Pass) *v1alpha1.Finding {
	var group sync.WaitGroup
	failures := make([]*v1alpha1.Finding, len(pass.Plan.Devices))
	for i := range pass.Plan.Devices {
		d := &pass.Plan.Devices[i]
		if d.PowerLimitMilliwatts == 0 {
			continue
		}
		err := m.Save()
		group.Go(func() {
			if err == nil {
				err = m.Changer.LimitPower(ctx, d.PCIAddress, d.PowerLimitMilliwatts)
			}
			if err != nil {
				failures[i] = findings.New(v1alpha1.ReasonPowerLimitNotSet, "GPU %d (%s) has not got its limit of %d W: %v", d.Index, d.PCIAddress, d.PowerLimitMilliwatts/1000, err)
				return
			}
			pass.Survey.Cards[i].Probed.PowerLimitMilliwatts = d.PowerLimitMilliwatts
		})
	}
	group.Wait()
	return cmp.Or(failures...)
}
