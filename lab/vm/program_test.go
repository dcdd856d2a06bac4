package vm

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func TestArgumentsSurviveTheShell(t *testing.T) {
	program := Program{name: "it's", args: []string{"", "a b", `'"\`, "$HOME `id` *", "two\nlines"}}
	got, err := exec.CommandContext(t.Context(), "sh", "-c", "printf '%s|' "+program.command()).Output()
	want := "/lab/bin/it's|" + strings.Join(program.args, "|") + "|"
	if err != nil || string(got) != want {
		t.Errorf("got %q, %v, want %q", got, err, want)
	}
}

func TestReadProgramTakesOnlyWhatTheGuestCanRun(t *testing.T) {
	for content, wantOK := range map[string]bool{"#!/bin/sh\n": true, "echo\n": false, "": false, "\x7fELF": false} {
		path := filepath.Join(t.TempDir(), "program")
		if err := os.WriteFile(path, []byte(content), 0o644); err != nil {
			t.Fatal(err)
		}
		if _, err := ReadProgram(path, nil); (err == nil) != wantOK {
			t.Errorf("%q: got error %v", content, err)
		}
	}
}
