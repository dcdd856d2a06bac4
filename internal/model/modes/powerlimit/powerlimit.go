// Package powerlimit gives a card its rule's power limit, or the one that it had before there was such a rule. That disturbs no pod.
package powerlimit

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/model/device"
	"github.com/gpuwright/gpuwright/internal/model/facts"
)

// Mode follows a rule's powerLimitWatts.
type Mode struct{}

func milliwatts(rule *v1alpha1.GPURule) uint32 { return uint32(rule.PowerLimitWatts) * 1000 }

// Check implements device.Mode.
func (Mode) Check(rule *v1alpha1.GPURule, d *facts.Device) error {
	switch limit, allowed := milliwatts(rule), d.Hardware.PowerRange; {
	case limit == 0:
	case allowed.Most == 0:
		return errors.New("its power limit cannot be set")
	case limit < allowed.Least || limit > allowed.Most:
		return fmt.Errorf("its power limit must be from %d to %d W, not %d", (allowed.Least+999)/1000, allowed.Most/1000, rule.PowerLimitWatts)
	}
	return nil
}

// Plan implements device.Mode.
func (m Mode) Plan(d *device.Device) {
	current, asked := d.Hardware.PowerLimitMilliwatts, milliwatts(&d.Rule)
	if asked != 0 {
		d.PowerLimitWatts = int32(current / 1000)
	}
	if !d.Watchable() || d.Unprovable || m.Check(&d.Rule, &d.Device) != nil {
		return
	}
	if wanted := cmp.Or(asked, d.Record.PowerBefore, current); wanted != current {
		d.PowerLimitMilliwatts, d.Record.PowerBefore = wanted, cmp.Or(d.Record.PowerBefore, current)
	} else if asked == 0 {
		d.Record.PowerBefore = 0
	}
}
