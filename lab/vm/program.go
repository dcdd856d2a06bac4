package vm

import (
	"bytes"
	"debug/elf"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

const guestBin = "/lab/bin"

// Program is what the guest runs.
type Program struct {
	name    string
	content []byte
	args    []string
}

// ReadProgram reads a static x86-64 program or a script. It refuses others, of which the guest would only say "not found".
func ReadProgram(path string, args []string) (Program, error) {
	content, err := os.ReadFile(path)
	if err != nil {
		return Program{}, err
	}
	program := Program{name: filepath.Base(path), content: content, args: args}
	if bytes.HasPrefix(content, []byte("#!")) {
		return program, nil
	}
	file, err := elf.NewFile(bytes.NewReader(content))
	if err != nil || file.Machine != elf.EM_X86_64 {
		return Program{}, fmt.Errorf("%s is neither an x86-64 Linux program nor a script that starts with #!/bin/sh", path)
	}
	if slices.ContainsFunc(file.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP }) {
		return Program{}, fmt.Errorf("%s is linked dynamically, and the guest lacks this machine's libraries: build it with CGO_ENABLED=0 or -static", path)
	}
	return program, nil
}

func (p Program) guestPath() string { return guestBin + "/" + p.name }

// command returns the program and its arguments as words for a shell. The kernel's command line could not carry them all.
func (p Program) command() string {
	var words []string
	for _, word := range append([]string{p.guestPath()}, p.args...) {
		words = append(words, "'"+strings.ReplaceAll(word, "'", `'\''`)+"'")
	}
	return strings.Join(words, " ")
}
