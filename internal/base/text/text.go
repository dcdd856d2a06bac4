// Package text makes strings from nodes and users safe to store and to print.
package text

import (
	"fmt"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

// Line returns s as one printable line of at most limit characters.
// Escape sequences and direction overrides lose their effect, so a node cannot drive an admin's terminal.
func Line(s string, limit int) string {
	printable := strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, s)
	line := []rune(strings.Join(strings.Fields(printable), " "))
	if len(line) > limit {
		line = append(line[:limit-1], '…')
	}
	return string(line)
}

// Indented is Line for one whose leading spaces have a meaning, as in YAML.
func Indented(s string, limit int) string {
	const maxIndent = 32
	return s[:min(len(s)-len(strings.TrimLeft(s, " ")), maxIndent)] + Line(s, limit)
}

// Count returns "1 GPU" or "2 GPUs".
func Count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// Some lists the first few names, and counts the rest.
func Some(names []string) string {
	const shown = 8
	list := strings.Join(names[:min(len(names), shown)], ", ")
	if more := len(names) - shown; more > 0 {
		list += fmt.Sprintf(" and %d more", more)
	}
	return list
}

// GPUs names cards by their indices, as in "GPU 0" or "GPUs 0, 1".
func GPUs(indices []int32) string {
	names := make([]string, len(indices))
	for i, index := range indices {
		names[i] = fmt.Sprint(index)
	}
	if len(names) == 1 {
		return "GPU " + names[0]
	}
	return "GPUs " + Some(names)
}

// Duration writes a length of time as a policy would, such as 1h30m.
func Duration(d time.Duration) string {
	return strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(d.Round(time.Second).String())
}

// Sentence gives a phrase a capital letter, so that it can begin a sentence.
func Sentence(phrase string) string {
	_, size := utf8.DecodeRuneInString(phrase)
	return strings.ToUpper(phrase[:size]) + phrase[size:]
}
