// Package diagnose is the catalog of findings. Conditions, events and the CLI all word a cause and its fix from here.
package diagnose

import (
	"fmt"
	"strings"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/text"
)

// maxEvidence is the API's limit on Finding.Evidence.
const maxEvidence = 1024

// State is what a finding means for whoever waits on it.
type State string

// The states, as `gpuwright status` prints them.
const (
	Ready    State = "Ready"
	Waiting  State = "Waiting"
	Failed   State = "Failed"
	Disabled State = "Disabled"
)

// New returns a finding whose evidence is safe to store and print.
func New(reason v1alpha1.Reason, format string, args ...any) *v1alpha1.Finding {
	return &v1alpha1.Finding{Reason: reason, Evidence: text.Line(fmt.Sprintf(format, args...), maxEvidence)}
}

// StateOf classifies a reason. One that this release does not know counts as a failure.
func StateOf(reason v1alpha1.Reason) State {
	if entry, known := catalog[reason]; known {
		return entry.state
	}
	return Failed
}

// Message words a finding: its evidence, then its fix.
func Message(finding *v1alpha1.Finding) string {
	message := strings.TrimSuffix(text.Line(finding.Evidence, maxEvidence), ".") + "."
	if fix := catalog[finding.Reason].fix; fix != "" {
		message += " Fix: " + fix + "."
	}
	return message
}

// OfGPU returns a GPU's problem with the card named in the evidence, or nil.
func OfGPU(gpu *v1alpha1.GPU) *v1alpha1.Finding {
	if gpu.Problem == nil {
		return nil
	}
	return New(gpu.Problem.Reason, "GPU %d (%s): %s", gpu.Index, gpu.PCIAddress, gpu.Problem.Evidence)
}
