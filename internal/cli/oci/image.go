// Package oci moves images between registries and archives, byte for byte, so that digests are kept.
// Only manifests are ever held in memory.
package oci

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"hash"
	"io"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/gpuwright/gpuwright/internal/base/imagename"
)

const (
	// maxManifest is what registries have to accept. It also bounds a configuration and an archive's index.
	maxManifest = 4 << 20
	// maxManifests bounds the platforms and attestations of one image.
	maxManifests = 256

	// LabelVersion holds the release that an image is of.
	LabelVersion = "org.opencontainers.image.version"
)

var errWrongContent = errors.New("it does not match its digest")

// Source has content by its digest.
type Source interface {
	// Open reads from an offset on. Its caller checks the content.
	Open(ctx context.Context, content v1.Descriptor, offset int64) (io.ReadCloser, error)
}

// Image is a manifest or an index, with all that it refers to.
type Image struct {
	Name imagename.Name
	Root v1.Descriptor
	// Role is a word of the caller's that an archive keeps with the image.
	Role string

	source Source
	// manifests has each after those that it refers to, and so the root last.
	manifests []manifest
	blobs     []v1.Descriptor
}

// manifest is an image's or an index.
type manifest struct {
	descriptor v1.Descriptor
	raw        []byte

	Config    v1.Descriptor   `json:"config"`
	Layers    []v1.Descriptor `json:"layers"`
	Manifests []v1.Descriptor `json:"manifests"`
}

func (m manifest) RawManifest() ([]byte, error)        { return m.raw, nil }
func (m manifest) MediaType() (types.MediaType, error) { return m.descriptor.MediaType, nil }

// Load reads an image's manifests.
func Load(ctx context.Context, name imagename.Name, root v1.Descriptor, source Source) (*Image, error) {
	image := &Image{Name: name, Root: v1.Descriptor{MediaType: root.MediaType, Size: root.Size, Digest: root.Digest}, source: source}
	return image, image.load(ctx, image.Root, map[v1.Hash]bool{}, new(maxManifests))
}

func (i *Image) load(ctx context.Context, descriptor v1.Descriptor, seen map[v1.Hash]bool, budget *int) (err error) {
	if seen[descriptor.Digest] {
		return nil
	}
	seen[descriptor.Digest] = true
	if *budget--; *budget < 0 {
		return fmt.Errorf("it has more than %d manifests", maxManifests)
	}
	if !descriptor.MediaType.IsImage() && !descriptor.MediaType.IsIndex() {
		return fmt.Errorf("it has a manifest of the type %q, which is neither an image nor an index", descriptor.MediaType)
	}
	loaded := manifest{descriptor: descriptor}
	if loaded.raw, err = i.readJSON(ctx, descriptor, &loaded); err != nil {
		return err
	}
	for _, child := range loaded.Manifests {
		if err := i.load(ctx, child, seen, budget); err != nil {
			return err
		}
	}
	if descriptor.MediaType.IsImage() {
		for _, blob := range append([]v1.Descriptor{loaded.Config}, loaded.Layers...) {
			if blob.Digest.Algorithm != "sha256" || blob.Size < 0 {
				return fmt.Errorf("its manifest %s has a layer with no size or no SHA-256 digest", descriptor.Digest)
			}
			if !seen[blob.Digest] {
				seen[blob.Digest], i.blobs = true, append(i.blobs, blob)
			}
		}
	}
	i.manifests = append(i.manifests, loaded)
	return nil
}

func (i *Image) readJSON(ctx context.Context, descriptor v1.Descriptor, into any) ([]byte, error) {
	if descriptor.Size > maxManifest {
		return nil, fmt.Errorf("%s is larger than %d MiB", descriptor.Digest, maxManifest>>20)
	}
	content, err := i.Open(ctx, descriptor)
	if err != nil {
		return nil, err
	}
	defer func() { _ = content.Close() }()
	raw, err := io.ReadAll(content)
	if err != nil {
		return nil, err
	}
	return raw, json.Unmarshal(raw, into)
}

// Open reads one of the image's blobs, and fails at its end if that was not the right content.
func (i *Image) Open(ctx context.Context, blob v1.Descriptor) (io.ReadCloser, error) {
	return i.openFrom(ctx, blob, 0, sha256.New())
}

// openFrom goes on from an offset, up to which sum has seen the content.
func (i *Image) openFrom(ctx context.Context, blob v1.Descriptor, offset int64, sum hash.Hash) (io.ReadCloser, error) {
	for _, known := range i.manifests {
		if known.descriptor.Digest == blob.Digest {
			return checked(ctx, io.NopCloser(bytes.NewReader(known.raw[min(offset, int64(len(known.raw))):])), blob, offset, sum), nil
		}
	}
	content, err := i.source.Open(ctx, blob, offset)
	if err != nil {
		return nil, err
	}
	return checked(ctx, content, blob, offset, sum), nil
}

// Size is that of the layers and configurations, as they are stored.
func (i *Image) Size() (size int64) {
	for _, blob := range i.blobs {
		size += blob.Size
	}
	return size
}

// Variant is the image for one platform.
type Variant struct {
	Config v1.ConfigFile
	Layers []v1.Descriptor
}

// Variants reads each platform's configuration.
func (i *Image) Variants(ctx context.Context) (variants []Variant, err error) {
	for _, known := range i.manifests {
		if known.descriptor.MediaType.IsImage() {
			variant := Variant{Layers: known.Layers}
			if _, err := i.readJSON(ctx, known.Config, &variant.Config); err != nil {
				return nil, err
			}
			variants = append(variants, variant)
		}
	}
	return variants, nil
}
