package driver

import (
	"slices"

	"github.com/gpuwright/gpuwright/lab/gpusim/hardware"
)

// switchesReachable reports whether a fabric manager could do its work.
func (d *Driver) switchesReachable() bool {
	return !d.machine.Model.FabricOverInfiniBand || slices.Contains(d.state.InTree, "mlx5_ib") && slices.Contains(d.state.InTree, "ib_umad")
}

// fabricDown is true while CUDA cannot start for want of a fabric manager. A host's driver has one that runs whenever it can.
func (d *Driver) fabricDown() bool {
	if d.machine.Model.Interconnect != hardware.NVSwitch {
		return false
	}
	managed := d.state.Inserted == nil
	for _, s := range d.sessions {
		managed = managed || s.managesFabric
	}
	return !managed || !d.switchesReachable()
}

func (d *Driver) manageFabric(s *session) error {
	if d.machine.Model.Interconnect != hardware.NVSwitch || !d.switchesReachable() {
		return errNoDevice
	}
	s.managesFabric = true
	return nil
}
