package images

import (
	"archive/tar"
	"bytes"
	"context"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/google/go-containerregistry/pkg/name"
	"github.com/google/go-containerregistry/pkg/registry"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"github.com/google/go-containerregistry/pkg/v1/mutate"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/static"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/gpuwright/gpuwright/lab/gpusim"
	"github.com/gpuwright/gpuwright/lab/internal/network"
	"github.com/gpuwright/gpuwright/lab/internal/proc"
)

// Pause is the image of every pod's sandbox.
const Pause = network.Registry + "/pause:latest"

// Serve runs a registry on the hub's address until ctx ends. It takes any repository from anyone, and keeps blobs in dir.
func Serve(ctx context.Context, dir string) error {
	if err := os.MkdirAll(dir, 0o755); err != nil {
		return err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", network.Registry)
	if err != nil {
		return err
	}
	server := &http.Server{
		Handler:           registry.New(registry.WithBlobHandler(registry.NewDiskBlobHandler(dir))),
		ReadHeaderTimeout: time.Minute,
	}
	defer context.AfterFunc(ctx, func() { _ = server.Close() })()
	return server.Serve(listener)
}

// Push fills the lab's registry from the directory that Assemble made, adding the simulated driver and its workload.
func Push(ctx context.Context, dial network.DialFunc, roots string, sim gpusim.Artifacts) error {
	drivers, err := driverRecipes(ctx, sim)
	if err != nil {
		return err
	}
	program, err := programLayer("usr/local/bin/cuda-check", sim.CUDACheck())
	if err != nil {
		return err
	}
	shell := v1.Config{Cmd: []string{"/bin/sh"}, Env: []string{proc.SystemPath}}
	cuda := shell
	cuda.Env = slices.Concat(shell.Env, []string{"NVIDIA_VISIBLE_DEVICES=all", "NVIDIA_DRIVER_CAPABILITIES=compute,utility"})

	transport := &http.Transport{DialContext: dial}
	defer transport.CloseIdleConnections()
	layers := map[string]v1.Layer{}
	for _, name := range []string{pauseRoot, debianRoot, rhelRoot, debianRoot + toolsSuffix, rhelRoot + toolsSuffix} {
		if layers[name], err = newLayer(func(w *tar.Writer) error { return w.AddFS(os.DirFS(filepath.Join(roots, name))) }); err != nil {
			return err
		}
	}
	for _, image := range append(drivers, []recipe{
		{Pause, []string{pauseRoot}, nil, v1.Config{Entrypoint: []string{"/sleep", "inf"}, User: "65535:65535"}},
		{network.Registry + "/workload:latest", []string{debianRoot}, []v1.Layer{program}, shell},
		{network.Registry + "/workload:rhel", []string{rhelRoot}, []v1.Layer{program}, shell},
		{network.Registry + "/workload:cuda", []string{debianRoot}, []v1.Layer{program}, cuda},
	}...) {
		if err := image.push(layers, remote.WithContext(ctx), remote.WithTransport(transport)); err != nil {
			return fmt.Errorf("push %s: %w", image.reference, err)
		}
	}
	return nil
}

type recipe struct {
	reference string
	// roots name directories that Assemble has made, lowest first.
	roots  []string
	above  []v1.Layer
	config v1.Config
}

func (r recipe) push(roots map[string]v1.Layer, options ...remote.Option) error {
	reference, err := name.ParseReference(r.reference, name.Insecure)
	if err != nil {
		return err
	}
	var layers []v1.Layer
	for _, name := range r.roots {
		layers = append(layers, roots[name])
	}
	image := mutate.ConfigMediaType(mutate.MediaType(empty.Image, types.OCIManifestSchema1), types.OCIConfigJSON)
	image, err = mutate.ConfigFile(image, &v1.ConfigFile{OS: "linux", Architecture: "amd64", Config: r.config, RootFS: v1.RootFS{Type: "layers"}})
	if err != nil {
		return err
	}
	if image, err = mutate.AppendLayers(image, append(layers, r.above...)...); err != nil {
		return err
	}
	return remote.Write(reference, image, options...)
}

func programLayer(path, source string) (v1.Layer, error) {
	program, err := os.ReadFile(source)
	if err != nil {
		return nil, err
	}
	return newLayer(func(w *tar.Writer) error {
		if err := w.WriteHeader(&tar.Header{Name: path, Mode: 0o755, Size: int64(len(program))}); err != nil {
			return err
		}
		_, err := w.Write(program)
		return err
	})
}

// newLayer makes an uncompressed layer: it only ever crosses a bridge on this machine.
func newLayer(fill func(*tar.Writer) error) (v1.Layer, error) {
	var archive bytes.Buffer
	w := tar.NewWriter(&archive)
	if err := fill(w); err != nil {
		return nil, err
	}
	if err := w.Close(); err != nil {
		return nil, err
	}
	return static.NewLayer(archive.Bytes(), types.OCIUncompressedLayer), nil
}
