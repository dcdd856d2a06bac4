package gputest

import (
	"fmt"
	"slices"
	"strings"

	"github.com/gpuwright/gpuwright/internal/base/text"
	"github.com/gpuwright/gpuwright/internal/base/version"
)

// verdict is what a line of the report means. Each is also the heading of its lines.
type verdict string

const (
	noted   verdict = "Facts"
	failed  verdict = "Failed"
	differs verdict = "Different"
	skipped verdict = "Skipped"
	passed  verdict = "Passed"
)

const maxDetail = 2000

type line struct {
	Verdict verdict `json:"verdict"`
	Subject string  `json:"subject"`
	Name    string  `json:"name"`
	Detail  string  `json:"detail,omitempty"`
}

type report struct {
	Lines []line `json:"lines"`
	// Answers has the form in which the simulation's are kept.
	Answers recording `json:"answers"`

	redact func(string) string
}

func (r *report) add(l line) {
	l.Detail = text.Line(r.redact(l.Detail), maxDetail)
	r.Lines = append(r.Lines, l)
}

func (r *report) count(v verdict) (count int) {
	for _, l := range r.Lines {
		if l.Verdict == v {
			count++
		}
	}
	return count
}

// text returns the report as a block of Markdown.
func (r *report) text() string {
	var out strings.Builder
	fmt.Fprintf(&out, "```text\ngpuwright %s, test-gpu\n", version.Version)
	lines := merged(r.Lines)
	for _, v := range []verdict{noted, passed, skipped, differs, failed} {
		if r.count(v) > 0 {
			fmt.Fprintf(&out, "\n%s\n", v)
		}
		for _, l := range lines {
			if l.Verdict == v {
				fmt.Fprintln(&out, strings.TrimSuffix(fmt.Sprintf("  %s: %s: %s", l.Subject, l.Name, l.Detail), ": "))
			}
		}
	}
	fmt.Fprintf(&out, "\n%d passed, %d skipped, %d different, %d failed\n```\n", r.count(passed), r.count(skipped), r.count(differs), r.count(failed))
	return out.String()
}

// merged makes one line of those that say the same about several GPUs.
func merged(lines []line) (result []line) {
	for _, l := range lines {
		index, ofGPU := strings.CutPrefix(l.Subject, "GPU ")
		at := slices.IndexFunc(result, func(earlier line) bool {
			return strings.HasPrefix(earlier.Subject, "GPU ") && earlier.Verdict == l.Verdict && earlier.Name == l.Name && earlier.Detail == l.Detail
		})
		if ofGPU && at >= 0 {
			result[at].Subject += "," + index
		} else {
			result = append(result, l)
		}
	}
	return result
}
