package nvidiaconfig

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Outcome is what has become of a setting.
type Outcome string

// The outcomes. The last two need the user's attention.
const (
	CarriedOver    Outcome = "CarriedOver"
	NoLongerNeeded Outcome = "NoLongerNeeded"
	NotSupported   Outcome = "NotSupported"
	Unknown        Outcome = "Unknown"
)

// Setting accounts for one of NVIDIA's settings, or for a section with all that is in it. It never holds the value, which may be a secret.
type Setting struct {
	// Source is the file, or the object in it or in the cluster.
	Source  string  `json:"source"`
	Path    string  `json:"path"`
	Outcome Outcome `json:"outcome"`
	Detail  string  `json:"detail"`
}

type verdict struct {
	outcome Outcome
	detail  string
}

// judge settles a node, and all below it that have no verdict of their own. The first verdict stands, but for a refusal.
func (n *node) judge(outcome Outcome, detail string) {
	if n != nil && (n.verdict == nil || outcome == NotSupported && n.verdict.outcome != NotSupported) {
		n.verdict = &verdict{outcome, detail}
	}
}

func (n *node) carry(format string, args ...any) { n.judge(CarriedOver, fmt.Sprintf(format, args...)) }
func (n *node) drop(why string)                  { n.judge(NoLongerNeeded, why) }
func (n *node) refuse(why string)                { n.judge(NotSupported, why) }

// dropAll takes paths below the node, with spaces between them.
func (n *node) dropAll(paths, why string) {
	for path := range strings.FieldsSeq(paths) {
		n.at(path).drop(why)
	}
}

// refuseIfOn refuses those of the paths that are neither empty nor false.
func (n *node) refuseIfOn(paths, why string) {
	for path := range strings.FieldsSeq(paths) {
		if setting := n.at(path); setting.isEmpty() || setting.isFalse() {
			setting.drop(isOff)
		} else {
			setting.refuse(why)
		}
	}
}

// on reads a switch, and refuses what is none.
func (n *node) on(otherwise bool) bool {
	if n.isTrue() || n.isFalse() {
		return n.isTrue()
	}
	if !n.isEmpty() {
		n.refuse("it has to be true or false")
	}
	return otherwise
}

// matching returns a text of this form, and refuses any other.
func (n *node) matching(form *regexp.Regexp, what string) string {
	if n.isEmpty() || form.MatchString(n.value()) {
		return n.value()
	}
	n.refuse("it has to be " + what)
	return ""
}

// number returns a whole number within these limits, and refuses any other.
func (n *node) number(least, most int32) (_ int32, ok bool) {
	if n.isEmpty() {
		return 0, false
	}
	number, err := strconv.ParseFloat(n.value(), 64)
	if err != nil || number < float64(least) || number > float64(most) || number != float64(int32(number)) {
		n.refuse(fmt.Sprintf("it has to be a whole number from %d to %d", least, most))
		return 0, false
	}
	return int32(number), true
}

// account lists every setting of some trees exactly once, in an order that does not depend on how they were written.
func account(trees []*node) []Setting {
	settings := []Setting{}
	var walk func(n *node, above *verdict)
	walk = func(n *node, above *verdict) {
		found := cmp.Or(n.verdict, above)
		if slices.ContainsFunc(n.children, func(child *node) bool { return child.judged() || child.source != n.source }) ||
			found == nil && len(n.children) > 0 && (n.path == "" || n.known && n.kind == mapping) {
			for _, child := range n.children {
				walk(child, found)
			}
			return
		}
		switch {
		case found != nil:
		case n.known && n.isEmpty():
			found = &verdict{NoLongerNeeded, isOff}
		case n.known:
			found = &verdict{Unknown, "its value has not the form that NVIDIA's software takes"}
		default:
			found = &verdict{Unknown, "gpuwright knows no such key of NVIDIA's; check its spelling and indentation, or remove it"}
		}
		settings = append(settings, Setting{n.source, cmp.Or(n.path, "."), found.outcome, found.detail})
	}
	for _, tree := range trees {
		if tree != nil && (tree.path != "" || !tree.isEmpty()) {
			walk(tree, nil)
		}
	}
	slices.SortStableFunc(settings, func(a, b Setting) int { return cmp.Or(cmp.Compare(a.Source, b.Source), cmp.Compare(a.Path, b.Path)) })
	return slices.Compact(settings)
}

func (n *node) judged() bool {
	return n.verdict != nil || slices.ContainsFunc(n.children, (*node).judged)
}
