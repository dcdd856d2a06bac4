// image builds gpuwright's image from the built programs and this machine's glibc, with no Docker and no base image.
// The same inputs give the same digest.
package main

import (
	"archive/tar"
	"bytes"
	"context"
	"debug/elf"
	"errors"
	"fmt"
	"io"
	"log"
	"maps"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
	"github.com/google/renameio/v2"

	"github.com/gpuwright/gpuwright/internal/image/layout"
	"github.com/gpuwright/gpuwright/internal/probe"
	"github.com/gpuwright/gpuwright/internal/version"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) != 3 {
		log.Fatal("usage: image PROGRAM-DIR ARCHIVE")
	}
	if err := build(os.Args[1], os.Args[2]); err != nil {
		log.Fatal("building the image: ", err)
	}
}

// files maps paths in the image to files here.
type files map[string]string

func build(programDir, archive string) error {
	program := func(imagePath string) string { return filepath.Join(programDir, path.Base(imagePath)) }
	probeFiles, err := glibc(program(layout.Probe))
	if err != nil {
		return err
	}
	probeFiles[layout.Probe] = program(layout.Probe)

	image, err := mutate.ConfigFile(empty.Image, &v1.ConfigFile{
		OS: "linux", Architecture: runtime.GOARCH, RootFS: v1.RootFS{Type: "layers"},
		Config: v1.Config{
			Entrypoint: []string{layout.Daemon},
			User:       "65532:65532",
			Env:        []string{"PATH=/usr/bin"},
			Labels:     map[string]string{"org.opencontainers.image.title": "gpuwright", "org.opencontainers.image.version": version.Version},
		},
	})
	if err != nil {
		return err
	}
	// `gpuwright inspect` unpacks the first layer only.
	for _, content := range []files{probeFiles, {layout.Hook: program(layout.Hook)}, {layout.Daemon: program(layout.Daemon)}} {
		layer, err := content.layer()
		if err != nil {
			return err
		}
		if image, err = mutate.AppendLayers(image, layer); err != nil {
			return err
		}
	}
	tag, err := name.NewTag("gpuwright:" + version.Version)
	if err != nil {
		return err
	}
	var buffer bytes.Buffer
	if err := tarball.Write(tag, image, &buffer); err != nil {
		return err
	}
	return renameio.WriteFile(archive, buffer.Bytes(), 0o644)
}

// glibc finds the loader and libraries that the probe was linked against. They keep their paths, which that loader searches.
func glibc(probeProgram string) (files, error) {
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
	loader := string(bytes.TrimRight(interpreter, "\x00"))
	found := files{loader: loader}

	needed, err := program.ImportedLibraries()
	if err != nil {
		return nil, err
	}
	for _, library := range slices.Concat(needed, probe.GlibcLibraries) {
		output, err := exec.CommandContext(context.Background(), "gcc", "-print-file-name="+library).Output()
		if err != nil {
			return nil, fmt.Errorf("asking gcc for %s: %w", library, err)
		}
		source, err := filepath.EvalSymlinks(strings.TrimSpace(string(output)))
		if err != nil {
			return nil, fmt.Errorf("gcc does not find %s: %w", library, err)
		}
		found[path.Join(path.Dir(source), library)] = source
	}
	return found, nil
}

func (f files) layer() (v1.Layer, error) {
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
	if err := archive.Close(); err != nil {
		return nil, err
	}
	open := func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(buffer.Bytes())), nil }
	return tarball.LayerFromOpener(open, tarball.WithCompressedCaching, tarball.WithCompressionLevel(6))
}
