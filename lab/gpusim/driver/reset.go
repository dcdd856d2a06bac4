package driver

import "slices"

// Stubbornness says what a GPU's faults outlive.
type Stubbornness int

// Each includes the one before.
const (
	OutlivesResets Stubbornness = iota + 1
	OutlivesReboots
)

var stubbornnessNames = []string{OutlivesResets: "resets", OutlivesReboots: "reboots"}

// ParseStubbornness reads "resets" or "reboots".
func ParseStubbornness(text string) (Stubbornness, error) {
	return parseChoice[Stubbornness]("remedy", text, stubbornnessNames)
}

// healed keeps the card's history, and none of its faults.
func (c Conditions) healed() Conditions {
	return Conditions{AggregateECC: c.AggregateECC, RemappedRows: c.RemappedRows}
}

func (c Conditions) afterReboot() Conditions {
	if c.Stubborn == OutlivesReboots {
		c.ComputeMode, c.LostInUse = ComputeDefault, false
		return c
	}
	next := c.healed()
	next.RemapFailed, next.Stubborn = c.RemapFailed, c.Stubborn
	return next
}

func (c Conditions) afterReset() Conditions {
	if c.Stubborn >= OutlivesResets {
		return c
	}
	next := c.afterReboot()
	next.ComputeMode = c.ComputeMode
	if c.Recovery == RecoveryReboot {
		next.Recovery = RecoveryReboot
	}
	return next
}

// Heal ends all of a GPU's faults, as if it had been repaired and reset. Like a reset, it raises no event.
func (d *Driver) Heal(index int) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := d.checkIndex(index); err != nil {
		return err
	}
	g := d.gpus[index]
	g.failures = CreationFailures{}
	return d.restart(g, g.conditions.healed())
}

func (d *Driver) restart(g *gpu, conditions Conditions) error {
	g.conditions = conditions
	g.restartEnergy()
	return d.conditionsChanged(g)
}

// reset does the work of nvidia-smi -r.
func (c call) reset() (fields, error) {
	d, g := c.driver, c.gpu
	switch {
	case d.lost(g):
		return nil, errLost
	case c.mig().Passthrough:
		return nil, errUnsupported
	case d.openElsewhere(c.session, g) || d.heldInKernel(g):
		return nil, errBusy
	}
	if state := c.mig(); state.Enabled || state.Pending {
		if err := d.setMIG(g, state.restarted(state.Pending)); err != nil {
			return nil, err
		}
	}
	g.resets++
	g.powerLimit = 0
	return fields{}, d.restart(g, g.conditions.afterReset())
}

// openElsewhere reports whether any session but the caller's has a GPU open, or waits on it.
func (d *Driver) openElsewhere(caller *session, g *gpu) bool {
	for _, s := range d.sessions {
		if s != caller && s.attached[g] {
			return true
		}
	}
	return g.blockedCalls > 0
}

// heldInKernel is true while the persistence daemon or nvidia_drm keeps a GPU initialized.
func (d *Driver) heldInKernel(g *gpu) bool {
	return d.heldByDaemon(g) || d.state.DRMModeset && slices.Contains(d.state.Modules(), "nvidia_drm")
}

func (d *Driver) heldByDaemon(g *gpu) bool {
	for _, s := range d.sessions {
		if s.keepsPersistence && g.persistent {
			return true
		}
	}
	return false
}

// keepPersistence makes a session the persistence daemon's, which holds every GPU that is in persistence mode.
func (s *session) keepPersistence() {
	s.keepsPersistence = true
	for _, g := range s.gpus {
		g.persistent = true
	}
}
