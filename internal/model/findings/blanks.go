package findings

import (
	"cmp"
	"regexp"
	"strings"
)

// Blanks stand in the catalog's commands for what differs from case to case. They are filled in so that a fix can be pasted.
const (
	blankNode    = "<node>"
	blankPolicy  = "<policy>"
	blankGPU     = "<gpu>"
	blankAddress = "<address>"
	blankPod     = "<pod>"
)

// These find the card, the node or the pod that a finding's evidence names. They admit nothing that a shell would act on.
var (
	namedGPU  = regexp.MustCompile(`GPU ([0-9]+) \(([0-9a-f:.]+)\)`)
	namedNode = regexp.MustCompile(`\bOn ([a-z0-9][-a-z0-9.]*): `)
	namedPod  = regexp.MustCompile(`Pod ([a-z0-9][-a-z0-9]*)/([a-z0-9][-a-z0-9.]*[a-z0-9])`)
)

func fillFromEvidence(fix, evidence string) string {
	if !strings.Contains(fix, "<") {
		return fix
	}
	if gpu := namedGPU.FindStringSubmatch(evidence); gpu != nil {
		fix = strings.NewReplacer(blankGPU, gpu[1], blankAddress, gpu[2]).Replace(fix)
	}
	if node := namedNode.FindStringSubmatch(evidence); node != nil {
		fix = strings.ReplaceAll(fix, blankNode, node[1])
	}
	if pod := namedPod.FindStringSubmatch(evidence); pod != nil {
		fix = strings.ReplaceAll(fix, blankPod, "-n "+pod[1]+" "+pod[2])
	}
	return fix
}

// OnNode names the node in an outcome's commands.
func (o Outcome) OnNode(name string) Outcome { return o.fill(blankNode, name) }

// UnderPolicies names the policies in an outcome's commands.
func (o Outcome) UnderPolicies(names ...string) Outcome {
	return o.fill(blankPolicy, cmp.Or(strings.Join(names, " "), "--all"))
}

// ForPod names the pod in an outcome's commands.
func (o Outcome) ForPod(namespace, name string) Outcome {
	return o.fill(blankPod, "-n "+namespace+" "+name)
}

// fill also looks in the evidence, which may quote another finding's fix.
func (o Outcome) fill(blank, value string) Outcome {
	o.Message, o.Evidence, o.Fix = strings.ReplaceAll(o.Message, blank, value), strings.ReplaceAll(o.Evidence, blank, value), strings.ReplaceAll(o.Fix, blank, value)
	return o
}
