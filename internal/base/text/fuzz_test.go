package text

import (
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"
)

func FuzzLine(f *testing.F) {
	f.Add("a\x1b[2J\u202e \n b\xff", uint8(3))
	f.Fuzz(func(t *testing.T, s string, limit uint8) {
		line := Line(s, int(limit)+1)
		if !utf8.ValidString(line) || utf8.RuneCountInString(line) > int(limit)+1 || strings.ContainsFunc(line, func(r rune) bool { return !unicode.IsPrint(r) }) {
			t.Errorf("got %q", line)
		}
	})
}

func FuzzRedact(f *testing.F) {
	f.Add("Failed to fetch", "/ubuntu: 407")
	f.Fuzz(func(t *testing.T, before, after string) {
		const secret = "hunter2"
		if got := Redact([]byte(before + " http://user:" + secret + "@proxy" + after)); strings.Count(string(got), secret) > strings.Count(before+" "+after, secret) {
			t.Errorf("got %q", got)
		}
	})
}
