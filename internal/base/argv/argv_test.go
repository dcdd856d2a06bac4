package argv

import (
	"strings"
	"testing"
)

func TestValue(t *testing.T) {
	for line, want := range map[string]string{
		"runc create --bundle a id":     "a",
		"runc create --bundle=a=b id":   "a=b",
		"runc --bundle=a create -b c":   "c",
		"runc --bundle-dir a --log=-b":  "",
		"runc create id --bundle":       "",
		"runc --bundle a --bundle= run": "",
	} {
		if got := Value(strings.Fields(line), "--bundle", "-b"); got != want {
			t.Errorf("%s: got %q, want %q", line, got, want)
		}
	}
}

func FuzzValue(f *testing.F) {
	f.Add("--log=a create --bundle b id")
	f.Fuzz(func(t *testing.T, line string) {
		if value := Value(strings.Fields(line), "--bundle"); !strings.Contains(line, value) || value != "" && !strings.Contains(line, "--bundle") {
			t.Errorf("got %q", value)
		}
	})
}
