package acceptance

import (
	"slices"
	"strings"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/base/text"
)

// Verdict is the outcome for one card.
type Verdict struct {
	Result   v1alpha1.TestResult
	Message  string
	Measured v1alpha1.Measurements
}

// Judge returns a verdict for each sample of a run. Earlier has the node's other cards, as their last tests found them.
func Judge(run Run, earlier []Sample) []Verdict {
	samples := slices.Clone(run.Samples)
	for i := range samples {
		samples[i].PeerMBps, samples[i].NVLink = peerRate(samples[i].Index, run.Copies)
	}
	subjects := make([]subject, len(samples))
	for i := range samples {
		others := slices.Concat(samples[:i], samples[i+1:], earlier)
		subjects[i] = subject{&samples[i], slices.DeleteFunc(others, func(other Sample) bool { return !other.isLike(&samples[i]) }), run.Copies}
	}
	proven, doubted := make([][]string, len(samples)), make([][]string, len(samples))
	for _, family := range checks {
		// A check that no card passes may itself be at fault.
		passed := slices.ContainsFunc(subjects, family.isPassedBy)
		for i := range subjects {
			for _, check := range family {
				flaw := check.run(&subjects[i])
				if flaw != "" && (passed || len(subjects) == 1 && (check.standsAlone || family.isComparableFor(&subjects[i]))) {
					proven[i] = append(proven[i], flaw)
				} else if flaw != "" {
					doubted[i] = append(doubted[i], flaw)
				}
			}
		}
	}
	verdicts := make([]Verdict, len(samples))
	for i := range samples {
		verdict := &verdicts[i]
		failures, doubts := text.Sentence(strings.Join(proven[i], "; ")), text.Sentence(strings.Join(doubted[i], "; "))
		switch verdict.Measured = samples[i].Measurements; {
		case len(proven[i]) > 0:
			verdict.Result, verdict.Message = v1alpha1.TestFailed, failures
		case len(doubted[i]) > 0 && len(samples) == 1:
			verdict.Result, verdict.Message = v1alpha1.TestInconclusive, doubts+". No like card was tested beside it"
		case len(doubted[i]) > 0:
			verdict.Result, verdict.Message = v1alpha1.TestInconclusive, doubts+". "+AllAlike
		default:
			verdict.Result = v1alpha1.TestPassed
		}
	}
	return verdicts
}

// isPassedBy is false for a card whose test broke off, since that has shown nothing.
func (f family) isPassedBy(s subject) bool {
	return s.Error == "" && !slices.ContainsFunc(f, func(c check) bool { return c.run(&s) != "" || c.omits != nil && c.omits(&s) })
}

// isComparableFor reports whether earlier tests of like cards can condemn a card that is tested alone. The room may have been cooler then, or the host less busy.
func (f family) isComparableFor(s *subject) bool {
	return len(s.like) > 0 && !slices.ContainsFunc(f, func(c check) bool { return c.bySurroundings && c.run(s) != "" })
}

// AllAlike ends the message of a card that is not condemned for that reason.
const AllAlike = "All the tested cards fail alike, so the test or the node may be to blame"
