package hardware

// Idle is what a card's sensors read when it has no work.
type Idle struct {
	Watts, Celsius   uint64
	MemoryCelsius    uint64 // 0 where the memory has no sensor
	SMMHz, MemoryMHz uint64
}

// PowerLimits is the range of a card's power limit, in watts.
type PowerLimits struct{ Min, Default, Max uint64 }

// ResetsForMIG reports whether the card stores its MIG mode, and needs a reset to change it. Later ones leave it to the driver.
func (m Model) ResetsForMIG() bool { return m.Architecture == ampere }

// SamplesActivity reports whether the card measures PCIe throughput and each process's utilization.
func (m Model) SamplesActivity() bool { return m.Architecture > kepler }

// CountsEnergy reports whether the card has an energy counter.
func (m Model) CountsEnergy() bool { return m.Architecture >= volta }

// RemapsRows reports whether the card replaces bad rows of memory. Older ones retire pages.
func (m Model) RemapsRows() bool { return m.Architecture >= ampere }

// HasGPM reports whether the card has GPU performance monitoring.
func (m Model) HasGPM() bool { return m.Architecture >= hopper }

// HasNVLink5 reports whether the card's links are of the generation that has XIDs of its own.
func (m Model) HasNVLink5() bool { return m.Architecture >= blackwell }

// PCIeGeneration is that of the card's link.
func (m Model) PCIeGeneration() uint64 {
	switch {
	case m.Architecture >= hopper:
		return 5
	case m.Architecture >= ampere:
		return 4
	}
	return 3
}
