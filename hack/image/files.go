package main

import (
	"archive/tar"
	"bytes"
	"context"
	"debug/elf"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gpuwright/gpuwright/internal/node/probe"
)

// files maps paths in the image to files here.
type files map[string]string

// glibc finds the loader and libraries that the probe was linked against, and puts them where that loader searches.
func glibc(probeProgram, compiler string) (files, error) {
	program, err := elf.Open(probeProgram)
	if err != nil {
		return nil, err
	}
	defer func() { _ = program.Close() }()
	section := program.Section(".interp")
	if section == nil {
		return nil, errors.New("the probe must be linked dynamically, with cgo")
	}
	interpreter, err := section.Data()
	if err != nil {
		return nil, err
	}
	needed, err := program.ImportedLibraries()
	if err != nil {
		return nil, err
	}
	multiarch, err := ask(compiler, "-print-multiarch")
	if err != nil {
		return nil, err
	}

	loader, found := string(bytes.TrimRight(interpreter, "\x00")), files{}
	for _, library := range slices.Concat(needed, probe.GlibcLibraries, []string{path.Base(loader)}) {
		source, err := ask(compiler, "-print-file-name="+library)
		if err == nil {
			source, err = filepath.EvalSymlinks(source)
		}
		switch {
		case err != nil:
			return nil, fmt.Errorf("%s does not find %s: %w", compiler, library, err)
		case library == path.Base(loader):
			found[loader] = source
		case multiarch != "": // a cross compiler keeps them elsewhere than its target does
			found[path.Join("/usr/lib", multiarch, library)] = source
		default:
			found[path.Join(path.Dir(source), library)] = source
		}
	}
	return found, nil
}

func ask(compiler, question string) (string, error) {
	output, err := exec.CommandContext(context.Background(), compiler, question).Output()
	return strings.TrimSpace(string(output)), err
}

func (f files) tar() ([]byte, error) {
	var buffer bytes.Buffer
	archive := tar.NewWriter(&buffer)
	written := map[string]bool{}
	for _, target := range slices.Sorted(maps.Keys(f)) {
		dir := ""
		for _, element := range strings.Split(path.Dir(target), "/")[1:] {
			if dir += element + "/"; !written[dir] {
				written[dir] = true
				if err := archive.WriteHeader(&tar.Header{Typeflag: tar.TypeDir, Name: dir, Mode: 0o755}); err != nil {
					return nil, err
				}
			}
		}
		content, err := os.ReadFile(f[target])
		if err != nil {
			return nil, err
		}
		if err := archive.WriteHeader(&tar.Header{Name: target[1:], Mode: 0o755, Size: int64(len(content))}); err != nil {
			return nil, err
		}
		if _, err := archive.Write(content); err != nil {
			return nil, err
		}
	}
	err := archive.Close()
	return buffer.Bytes(), err
}
