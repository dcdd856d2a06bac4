package health

import (
	"log/slog"
	"slices"
	"time"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/model/findings"
)

const (
	// maxIncidents is the API's limit.
	maxIncidents = 32
	// repeatPause keeps a program that fails in a loop from costing the API server a write each time.
	repeatPause = time.Minute
)

type incident struct {
	v1alpha1.Finding
	uuid string
}

func (b *FaultStore) note(gpu *v1alpha1.GPU, finding *v1alpha1.Finding) {
	noted := incident{*findings.OfGPU(&v1alpha1.GPU{Index: gpu.Index, PCIAddress: gpu.PCIAddress, Problem: finding}), gpu.UUID}
	if finding.Reason != v1alpha1.ReasonGPUApplicationError || !slices.Contains(b.unaddressed, noted) {
		b.unaddressed = append(b.unaddressed, noted)
	}
}

// Address gives the new incidents their pods, which is left until now so that no withdrawal waits for the kubelet.
// It reports whether the node's report has changed.
func (b *FaultStore) Address(podsOf func(uuid string) v1alpha1.PodNames) (changed bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	now := b.Now()
	for _, noted := range b.unaddressed {
		next := v1alpha1.Incident{ID: now.UnixMicro(), Finding: noted.Finding, Pods: podsOf(noted.uuid)}
		repeats := func(old v1alpha1.Incident) bool {
			return old.Finding == next.Finding && slices.Equal(old.Pods, next.Pods) && now.Sub(time.UnixMicro(old.ID)) < repeatPause
		}
		if next.Reason == v1alpha1.ReasonGPUApplicationError && slices.ContainsFunc(b.Incidents, repeats) {
			continue
		}
		if len(b.Incidents) > 0 {
			next.ID = max(next.ID, b.Incidents[len(b.Incidents)-1].ID+1)
		}
		slog.Info("incident", "reason", next.Reason, "evidence", next.Evidence, "pods", next.Pods)
		b.Incidents, changed = append(b.Incidents[max(len(b.Incidents)+1-maxIncidents, 0):], next), true
	}
	b.unaddressed = nil
	return changed
}
