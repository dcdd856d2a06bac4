package hardware

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// MaxGPUs is the most GPUs that one machine holds.
const MaxGPUs = 8

// Spec says which GPUs a machine has. The zero value means none.
type Spec struct {
	Count int    `json:"count"`
	Model string `json:"model,omitempty"`
}

// ParseSpec reads a spec such as "2xA100", or "0" for no GPUs.
func ParseSpec(text string) (Spec, error) {
	if text == "0" {
		return Spec{}, nil
	}
	number, model, found := strings.Cut(text, "x")
	count, err := strconv.Atoi(number)
	if !found || err != nil || count < 1 || count > MaxGPUs {
		return Spec{}, fmt.Errorf("invalid GPUs %q: write COUNTxMODEL with a count from 1 to %d, such as 2xA100, or 0 for none", text, MaxGPUs)
	}
	if _, known := models[model]; !known {
		return Spec{}, fmt.Errorf("unknown GPU model %q: choose one of %s", model, strings.Join(slices.Sorted(maps.Keys(models)), ", "))
	}
	return Spec{Count: count, Model: model}, nil
}

// String returns the form that [ParseSpec] reads.
func (s Spec) String() string {
	if s.Count == 0 {
		return "0"
	}
	return fmt.Sprintf("%dx%s", s.Count, s.Model)
}
