package gputest

import (
	_ "embed"
	"encoding/json"
	"strconv"
)

// simulatedJSON is what this program answers on the simulation. `make record-gpu` writes it, and CI fails if it is out of date.
//
//go:embed simulated.json
var simulatedJSON []byte

// answers holds a sorted set of values for each name.
type answers map[string][]string

type recording struct {
	Driver answers `json:"driver"`
	Models []model `json:"models"`
}

type model struct {
	Product           string  `json:"product"`
	PCIDeviceID       string  `json:"pciDeviceID"`
	ComputeCapability string  `json:"computeCapability"`
	Answers           answers `json:"answers"`
}

func loadSimulation() (simulated recording, err error) {
	err = json.Unmarshal(simulatedJSON, &simulated)
	return simulated, err
}

// nearest returns the same product, or else the newest model that is not newer than it. The oldest model is recorded first.
func (r recording) nearest(wanted model) (found model) {
	for i, m := range r.Models {
		if m.PCIDeviceID == wanted.PCIDeviceID {
			return m
		}
		if i == 0 || m.generation() <= wanted.generation() {
			found = m
		}
	}
	return found
}

func (m model) generation() float64 {
	capability, _ := strconv.ParseFloat(m.ComputeCapability, 64)
	return capability
}
