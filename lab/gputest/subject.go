package gputest

import (
	"fmt"
	"slices"
	"strings"
)

// subject is the host, the driver or one GPU. Its methods are all that a check needs, and each adds a line to the report.
type subject struct {
	report *report
	label  string
	// answers are this machine's, and simulated are those to compare them with.
	answers, simulated answers
	// simulatedProduct is the GPU that gave the simulated answers, which may only be of a near generation.
	simulatedProduct string
	sameProduct      bool
}

func (s *subject) add(v verdict, name, detail string) { s.report.add(line{v, s.label, name, detail}) }

// note reports a fact that is compared with nothing.
func (s *subject) note(name, format string, args ...any) {
	s.add(noted, name, fmt.Sprintf(format, args...))
}

// verify reports something that gpuwright needs, and so has failed unless err is nil.
func (s *subject) verify(name string, err error) {
	if err != nil {
		s.add(failed, name, err.Error())
	} else {
		s.add(passed, name, "")
	}
}

// skips reports a check as skipped, and returns true, if there is a reason.
func (s *subject) skips(name string, reason error) bool {
	if reason != nil {
		s.add(skipped, name, reason.Error())
	}
	return reason != nil
}

// answer compares a value, or a set of them, with the simulation's answer of that name.
func (s *subject) answer(name string, values ...string) {
	values = s.record(name, values)
	simulated, known := s.simulated[name]
	switch {
	case !known:
		s.add(noted, name, list(values))
	case slices.Equal(values, simulated):
		s.add(passed, name, brief(values))
	default:
		s.add(differs, name, difference(values, simulated, strings.TrimSpace("simulated "+s.simulatedProduct)))
	}
}

// productAnswer is answer for what varies between the products of one generation, such as the memory.
func (s *subject) productAnswer(name string, values ...string) {
	if s.sameProduct {
		s.answer(name, values...)
	} else {
		s.add(noted, name, list(s.record(name, values)))
	}
}

// record returns the values as a set. Only the copy that it keeps is redacted, or a host named nvidia would differ in its files.
func (s *subject) record(name string, values []string) []string {
	set, redacted := slices.Compact(slices.Sorted(slices.Values(values))), []string{}
	for _, value := range set {
		redacted = append(redacted, s.report.redact(value))
	}
	s.answers[name] = redacted
	return set
}

func difference(here, simulated []string, simulation string) string {
	if len(here) <= 1 && len(simulated) <= 1 {
		return fmt.Sprintf("here: %s; %s: %s", list(here), simulation, list(simulated))
	}
	return fmt.Sprintf("only here: %s; only %s: %s", list(without(here, simulated)), simulation, list(without(simulated, here)))
}

func without(values, others []string) []string {
	return slices.DeleteFunc(slices.Clone(values), func(value string) bool { return slices.Contains(others, value) })
}

func list(values []string) string {
	if len(values) == 0 {
		return "none"
	}
	return strings.Join(values, ", ")
}

func brief(values []string) string {
	if len(values) > 1 {
		return fmt.Sprintf("the same %d as simulated", len(values))
	}
	return list(values)
}

// outcome words an error as an answer.
func outcome(err error) string {
	if err != nil {
		return err.Error()
	}
	return "works"
}
