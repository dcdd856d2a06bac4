package driver

// setMIGMode answers with how the activation went. A mode that could not be activated stays pending.
func (c call) setMIGMode() (fields, error) {
	d, g, state, enable := c.driver, c.gpu, c.mig(), c.arguments[0] == 1
	switch {
	case c.arguments[0] > 1:
		return nil, errInvalid
	case g.model.MIG == nil:
		return nil, errUnsupported
	case !enable && len(state.Instances) > 0:
		return nil, errBusy
	}
	resets := g.model.ResetsForMIG()
	state.Pending, state.Stored = enable, enable && resets
	switch {
	case state.Enabled == enable:
	case resets && state.Passthrough:
		return fields{"activation": "reset-required"}, d.setMIG(g, state)
	case d.openElsewhere(c.session, g) || resets && d.heldInKernel(g):
		return fields{"activation": "busy"}, d.setMIG(g, state)
	case resets:
		g.powerLimit = 0
	}
	state.Enabled = enable
	return fields{"activation": "ok"}, d.setMIG(g, state)
}

// migAfterReload is a GPU's state once the driver has let go of it.
func (d *Driver) migAfterReload(g *gpu, state MIGState) MIGState {
	next := state.restarted(state.Stored)
	if state.Passthrough && g.model.ResetsForMIG() {
		next.Enabled = state.Enabled
	}
	return next
}

// SetPassthrough lasts across reboots.
func (d *Driver) SetPassthrough(index int, on bool) error {
	return d.editGPU(index, func(g *gpu) error {
		state := d.state.MIG[index]
		state.Passthrough = on
		return d.setMIG(g, state)
	})
}
