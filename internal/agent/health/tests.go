package health

import (
	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/model/findings"
)

// NoteTest takes a test that has ended. A failure is a fault that outlasts resets and reboots, and only a thorough pass ends that.
func (s *FaultStore) NoteTest(gpu *v1alpha1.GPU, test *v1alpha1.GPUTest) {
	s.mu.Lock()
	defer s.mu.Unlock()
	r := s.recordOf(gpu)
	switch {
	case test.Is(v1alpha1.TestFailed):
		if r.FailedTest = test.Message; r.Episode != nil { // else the episode's start says so
			s.noteQuietly(gpu, &r.failedTest().Finding)
		}
	case test.Is(v1alpha1.TestInconclusive):
		s.note(gpu, findings.New(v1alpha1.ReasonTestInconclusive, "%s", test.Message))
	case test.Is(v1alpha1.TestPassed) && test.Thorough:
		r.FailedTest = ""
		s.noteQuietly(gpu, findings.New(v1alpha1.ReasonTestPassed, "%s", test.Message))
	}
	s.updateEpisode(gpu, r)
}

func (r *record) failedTest() *verdict {
	if r.FailedTest == "" {
		return nil
	}
	return needs(v1alpha1.RecoveryManual, v1alpha1.ReasonTestFailed, "The card has failed a test. %s", r.FailedTest)
}

// TakeNewFault reports whether a card has had a fault since the last call. A short one may have ended before any pass saw it.
func (s *FaultStore) TakeNewFault(gpu *v1alpha1.GPU) (had bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r := s.Cards[gpu.Key()]; r != nil {
		had, r.untold = r.untold, false
	}
	return had
}
