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

// Spec has the model of each of a machine's GPUs, in PCI address order.
type Spec []string

// ParseSpec reads a spec such as "2xA100" or "2xA100+1xL4", or "0" for no GPUs.
func ParseSpec(text string) (spec Spec, err error) {
	if text == "0" {
		return nil, nil
	}
	for group := range strings.SplitSeq(text, "+") {
		number, model, found := strings.Cut(group, "x")
		count, err := strconv.Atoi(number)
		if !found || err != nil || count < 1 || count > MaxGPUs-len(spec) {
			return nil, fmt.Errorf("invalid GPUs %q: write COUNTxMODEL, or several joined by +, with up to %d GPUs in all, such as 2xA100+1xL4; or 0 for none", text, MaxGPUs)
		}
		if _, known := models[model]; !known {
			return nil, fmt.Errorf("unknown GPU model %q: choose one of %s", model, strings.Join(slices.Sorted(maps.Keys(models)), ", "))
		}
		if len(spec) > 0 && (models[model].Interconnect == NVSwitch || models[spec[0]].Interconnect == NVSwitch) {
			return nil, fmt.Errorf("invalid GPUs %q: a board with NVSwitches has GPUs of one model", text)
		}
		spec = append(spec, slices.Repeat([]string{model}, count)...)
	}
	return spec, nil
}

// String returns the form that [ParseSpec] reads.
func (s Spec) String() string {
	var groups []string
	for start, end := 0, 1; end <= len(s); end++ {
		if end == len(s) || s[end] != s[start] {
			groups, start = append(groups, fmt.Sprintf("%dx%s", end-start, s[start])), end
		}
	}
	if len(groups) == 0 {
		return "0"
	}
	return strings.Join(groups, "+")
}
