package health

import (
	"cmp"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/model/findings"
)

// BeginRepair counts a try against a faulty card, once however often it is called.
func (s *FaultStore) BeginRepair(gpu *v1alpha1.GPU, repair *v1alpha1.Maintenance) {
	s.mu.Lock()
	defer s.mu.Unlock()
	r := s.recordOf(gpu)
	if r.Episode == nil || r.Episode.LastRepair == repair.ID {
		return
	}
	r.Episode.LastRepair, r.Repairs = repair.ID, append(recent(r.Repairs, s.Now()), s.Now())
	r.Episode.Repairs++
	r.Episode.ResetTried = r.Episode.ResetTried || repair.Recovery == v1alpha1.RecoveryReset
	s.note(gpu, findings.New(v1alpha1.ReasonRepairStarted, "Beginning %s", repair.Purpose))
}

// WasReset ends a fault that only an event told of, and that a reset cures.
func (s *FaultStore) WasReset(gpu *v1alpha1.GPU) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r := s.recordOf(gpu); r.Raised != nil && recoveryFor(r.Raised.XID, &s.spec.Health) == v1alpha1.RecoveryReset {
		r.Raised = nil
	}
}

// EndRepair returns why a repair has failed for a card, or nil if the card is well. failure is the repair's own, if any.
func (s *FaultStore) EndRepair(gpu *v1alpha1.GPU, repair *v1alpha1.Maintenance, failure string) *v1alpha1.Finding {
	s.mu.Lock()
	defer s.mu.Unlock()
	r := s.recordOf(gpu)
	if r.Episode == nil || r.Episode.LastRepair != repair.ID {
		return nil
	}
	r.Episode.RepairError = cmp.Or(failure, "the fault is still there")
	failed := findings.New(v1alpha1.ReasonRepairFailed, "No recovery after %s: %s", repair.Purpose, r.Episode.RepairError)
	s.note(gpu, failed)
	return failed
}

// CancelRepair takes back a try that could not be made.
func (s *FaultStore) CancelRepair(gpu *v1alpha1.GPU, repair *v1alpha1.Maintenance) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r := s.recordOf(gpu); r.Episode != nil && r.Episode.LastRepair == repair.ID {
		r.Episode.LastRepair, r.Repairs = "", r.Repairs[:max(len(r.Repairs)-1, 0)]
		r.Episode.Repairs--
		r.Episode.ResetTried = r.Episode.ResetTried && r.Episode.Repairs > 0
	}
}
