package text

import "testing"

func TestLine(t *testing.T) {
	for input, want := range map[string]string{
		"  two\r\n\tlines\n":    "two lines",
		"\x1b[2Jred\u009b\a":    "[2Jred",
		"right\u202eleft":       "right left",
		"ééééééééééééééééééééé": "ééééééééééé…",
	} {
		if got := Line(input, 12); got != want {
			t.Errorf("Line(%q) = %q, want %q", input, got, want)
		}
	}
}
