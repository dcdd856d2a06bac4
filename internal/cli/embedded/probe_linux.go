package embedded

import (
	"archive/tar"
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/gpuwright/gpuwright/internal/base/imagepaths"
	"github.com/gpuwright/gpuwright/internal/node/probe"
)

// firstInherited is the descriptor at which a child finds the first of exec.Cmd's ExtraFiles.
const firstInherited = 3

// CarriedProbe returns a client that runs the carried image's probe, with that image's glibc, on this machine.
// The files live in memory, so nothing is written and a noexec /tmp is no obstacle.
func CarriedProbe(ctx context.Context) (*probe.Client, error) {
	layer, err := openProbeLayer(ctx)
	if err != nil {
		return nil, err
	}
	defer func() { _ = layer.Close() }()
	content, err := gzip.NewReader(layer)
	if err != nil {
		return nil, err
	}

	client := &probe.Client{Root: "/", Timeout: probe.DefaultTimeout}
	var loader, program string
	var libraries []string
	for files := tar.NewReader(content); ; {
		header, err := files.Next()
		if errors.Is(err, io.EOF) {
			break
		}
		if err != nil {
			return nil, err
		}
		if header.Typeflag != tar.TypeReg {
			continue
		}
		file, err := inMemory(path.Base(header.Name), files)
		if err != nil {
			return nil, fmt.Errorf("unpacking the probe into memory: %w", err)
		}
		inherited := fmt.Sprintf("/proc/self/fd/%d", firstInherited+len(client.Files))
		client.Files = append(client.Files, file)
		switch {
		case "/"+header.Name == imagepaths.Probe:
			program = inherited
		case strings.HasPrefix(path.Base(header.Name), "ld-"):
			loader = inherited
		default:
			libraries = append(libraries, inherited)
		}
	}
	client.Command = []string{loader, "--preload", strings.Join(libraries, ":"), program}
	return client, nil
}

func openProbeLayer(ctx context.Context) (io.ReadCloser, error) {
	image, err := Carried()
	if err != nil {
		return nil, err
	}
	variants, err := image.Variants(ctx)
	if err != nil {
		return nil, err
	}
	for i := range variants {
		if variants[i].Config.Architecture == runtime.GOARCH {
			return image.Open(ctx, variants[i].Layers[0])
		}
	}
	return nil, fmt.Errorf("this build of gpuwright carries no image for %s", runtime.GOARCH)
}

func inMemory(name string, content io.Reader) (*os.File, error) {
	descriptor, err := unix.MemfdCreate(name, unix.MFD_CLOEXEC|unix.MFD_EXEC)
	if errors.Is(err, unix.EINVAL) { // before Linux 6.3, where every memfd is executable
		descriptor, err = unix.MemfdCreate(name, unix.MFD_CLOEXEC)
	}
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(descriptor), name)
	_, err = io.Copy(file, content)
	return file, err
}
