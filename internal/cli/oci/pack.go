package oci

import (
	"archive/tar"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"strconv"
	"time"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// partialSuffix marks an archive that is not whole yet.
const partialSuffix = ".partial"

// Pack writes an archive, which appears only once it is whole, and returns its digest. The same images give
// the same bytes, so a run goes on from whatever an earlier one has left in its partial file.
func Pack(ctx context.Context, path string, images []*Image, progress Progress) (v1.Hash, error) {
	index, err := indexOf(images)
	if err != nil {
		return v1.Hash{}, err
	}
	if err := CheckTarget(path); err != nil {
		return v1.Hash{}, err
	}
	file, err := os.OpenFile(path+partialSuffix, os.O_RDWR|os.O_CREATE, 0o644)
	if err != nil {
		return v1.Hash{}, fmt.Errorf("cannot write the archive: %w", err)
	}
	p := &packer{file: file, written: map[v1.Hash]bool{}}
	if err := errors.Join(p.pack(ctx, index, images, progress), file.Close()); err != nil {
		return v1.Hash{}, fmt.Errorf("%w. The same command goes on from %s", err, file.Name())
	}
	return digestOf(index), os.Rename(file.Name(), path)
}

// CheckTarget refuses a path where an archive would take the place of anything but a plain file.
func CheckTarget(path string) error {
	if path == "" || path == "-" {
		return errors.New("an archive has to go to a file: name one")
	}
	for _, name := range []string{path, path + partialSuffix} {
		if info, err := os.Lstat(name); err == nil && !info.Mode().IsRegular() {
			return fmt.Errorf("%s is not a plain file: give the archive another name", name)
		}
	}
	return nil
}

func indexOf(images []*Image) ([]byte, error) {
	index := v1.IndexManifest{SchemaVersion: 2, MediaType: types.OCIImageIndex, Annotations: map[string]string{annotationFormat: strconv.Itoa(archiveFormat)}}
	for _, image := range images {
		root := image.Root
		root.Annotations = map[string]string{annotationContainerdName: image.Name.String(), annotationName: image.Name.String()}
		if image.Role != "" {
			root.Annotations[annotationRole] = image.Role
		}
		index.Manifests = append(index.Manifests, root)
	}
	return json.Marshal(index)
}

type packer struct {
	file    *os.File
	offset  int64
	written map[v1.Hash]bool
}

func (p *packer) pack(ctx context.Context, index []byte, images []*Image, progress Progress) error {
	for _, entry := range [][2]string{{layoutFile, layoutContent}, {indexFile, string(index)}, {checksumFile, checksumLine(index)}} {
		err := p.entry(entry[0], int64(len(entry[1])), func(start int64) error {
			_, err := p.file.WriteAt([]byte(entry[1]), start)
			return err
		})
		if err != nil {
			return err
		}
	}
	for _, image := range images {
		if err := p.image(ctx, image, progress); err != nil {
			return fmt.Errorf("cannot pack %s: %w", image.Name, err)
		}
	}
	_, err := p.file.WriteAt(make([]byte, tarTrailer), p.offset)
	return errors.Join(err, p.file.Truncate(p.offset+tarTrailer), p.file.Sync())
}

func (p *packer) image(ctx context.Context, image *Image, progress Progress) error {
	for _, known := range image.manifests {
		if err := p.blob(ctx, image, known.descriptor, func(int64) {}); err != nil {
			return err
		}
	}
	var done int64
	for _, blob := range image.blobs {
		if err := p.blob(ctx, image, blob, func(count int64) { progress.report(image, done+count) }); err != nil {
			return err
		}
		done += blob.Size
		progress.report(image, done)
	}
	return nil
}

func (p *packer) blob(ctx context.Context, image *Image, blob v1.Descriptor, report func(int64)) error {
	if p.written[blob.Digest] {
		return nil
	}
	p.written[blob.Digest] = true
	// fill keeps up to so many of the bytes that are there already, and reports how many it has kept.
	fill := func(start, keep int64) (kept int64, err error) {
		sum := sha256.New()
		if kept, err = io.Copy(sum, io.NewSectionReader(p.file, start, keep)); err != nil {
			return kept, err
		}
		// If all of it is there, this fetches nothing and only checks the sum.
		rest, err := image.openFrom(ctx, blob, kept, sum)
		if err != nil {
			return kept, err
		}
		defer func() { _ = rest.Close() }()
		_, err = io.Copy(io.MultiWriter(io.NewOffsetWriter(p.file, start+kept), &counter{kept, report}), rest)
		return kept, err
	}
	return p.entry(blobDir+blob.Digest.Hex, blob.Size, func(start int64) error {
		kept, err := fill(start, blob.Size)
		if kept > 0 && errors.Is(err, errWrongContent) {
			_, err = fill(start, 0)
		}
		return err
	})
}

// entry writes a header and the padding around what fill writes.
func (p *packer) entry(name string, size int64, fill func(start int64) error) error {
	// GNU's header takes one block for any size.
	header := &tar.Header{Name: name, Size: size, Mode: 0o644, ModTime: time.Unix(0, 0), Format: tar.FormatGNU}
	if err := tar.NewWriter(io.NewOffsetWriter(p.file, p.offset)).WriteHeader(header); err != nil {
		return err
	}
	start := p.offset + tarBlock
	if err := fill(start); err != nil {
		return err
	}
	p.offset = start + padded(size)
	_, err := p.file.WriteAt(make([]byte, padded(size)-size), start+size)
	return err
}
