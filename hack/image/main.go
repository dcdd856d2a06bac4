// image builds gpuwright's image from the built programs and their glibc, with no Docker and no base image.
// The same inputs give the same digest.
package main

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"fmt"
	"log"
	"os"
	"path"
	"path/filepath"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/base/imagename"
	"github.com/gpuwright/gpuwright/internal/base/imagepaths"
	"github.com/gpuwright/gpuwright/internal/cli/oci"
)

// maxSize is the most that a node may have to pull.
const maxSize = 45_000_000

func main() {
	log.SetFlags(0)
	if len(os.Args) < 5 {
		log.Fatal("usage: image ARCHIVE VERSION PROGRAM-DIR ARCH=COMPILER...")
	}
	b := &builder{version: os.Args[2], programDir: os.Args[3], content: oci.Memory{}}
	if err := b.build(os.Args[1], os.Args[4:]); err != nil {
		log.Fatal("building the image: ", err)
	}
}

type builder struct {
	version string
	// programDir has a directory for each architecture.
	programDir string
	content    oci.Memory
}

func (b *builder) build(archive string, targets []string) error {
	index := v1.IndexManifest{SchemaVersion: 2, MediaType: types.OCIImageIndex}
	for _, target := range targets {
		arch, compiler, _ := strings.Cut(target, "=")
		manifest, err := b.variant(arch, compiler)
		if err != nil {
			return fmt.Errorf("%s: %w", arch, err)
		}
		index.Manifests = append(index.Manifests, manifest)
	}
	name := imagename.Name{Registry: imagename.Local, Path: v1alpha1.AppName, Tag: b.version}
	image, err := oci.Load(context.Background(), name, b.addJSON(index.MediaType, index), b.content)
	if err == nil {
		_, err = oci.Pack(context.Background(), archive, []*oci.Image{image}, nil)
	}
	return err
}

func (b *builder) addJSON(mediaType types.MediaType, value any) v1.Descriptor {
	encoded, _ := json.Marshal(value) // of plain data, which cannot fail
	return b.content.Add(mediaType, encoded)
}

func (b *builder) variant(arch, compiler string) (v1.Descriptor, error) {
	program := func(imagePath string) string { return filepath.Join(b.programDir, arch, path.Base(imagePath)) }
	probeFiles, err := glibc(program(imagepaths.Probe), compiler)
	if err != nil {
		return v1.Descriptor{}, err
	}
	probeFiles[imagepaths.Probe] = program(imagepaths.Probe)

	config := v1.ConfigFile{OS: "linux", Architecture: arch, RootFS: v1.RootFS{Type: "layers"}, Config: v1.Config{
		Entrypoint: []string{imagepaths.Daemon},
		User:       "65532:65532",
		Env:        []string{"PATH=/usr/bin"},
		Labels:     map[string]string{"org.opencontainers.image.title": v1alpha1.AppName, oci.LabelVersion: b.version},
	}}
	manifest := v1.Manifest{SchemaVersion: 2, MediaType: types.OCIManifestSchema1}
	var size int64
	// `gpuwright inspect` unpacks the first layer only.
	for _, content := range []files{probeFiles, {imagepaths.Hook: program(imagepaths.Hook)}, {imagepaths.Daemon: program(imagepaths.Daemon)}} {
		plain, err := content.tar()
		if err != nil {
			return v1.Descriptor{}, err
		}
		diffID, _, _ := v1.SHA256(bytes.NewReader(plain)) // reading memory cannot fail
		layer := b.content.Add(types.OCILayer, compress(plain))
		config.RootFS.DiffIDs, manifest.Layers, size = append(config.RootFS.DiffIDs, diffID), append(manifest.Layers, layer), size+layer.Size
	}
	if log.Printf("The image for %s is %.1f MB compressed", arch, float64(size)/1e6); size > maxSize {
		return v1.Descriptor{}, fmt.Errorf("it may have %d MB", maxSize/1_000_000)
	}
	manifest.Config = b.addJSON(types.OCIConfigJSON, config)
	descriptor := b.addJSON(manifest.MediaType, manifest)
	descriptor.Platform = config.Platform()
	return descriptor, nil
}

func compress(plain []byte) []byte {
	var buffer bytes.Buffer
	writer := gzip.NewWriter(&buffer)
	_, _ = writer.Write(plain) // writing to memory cannot fail
	_ = writer.Close()
	return buffer.Bytes()
}
