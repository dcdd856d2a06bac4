package oci

import (
	"archive/tar"
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	v1 "github.com/google/go-containerregistry/pkg/v1"

	"github.com/gpuwright/gpuwright/internal/base/imagename"
)

// An archive is an OCI image layout in a tar file, which runtimes can import, with a checksum of its index.
const (
	archiveFormat = 1

	layoutFile    = "oci-layout"
	layoutContent = `{"imageLayoutVersion":"1.0.0"}`
	indexFile     = "index.json"
	checksumFile  = "index.json.sha256"
	blobDir       = "blobs/sha256/"

	annotationFormat         = "io.gpuwright.format-version"
	annotationRole           = "io.gpuwright.role"
	annotationContainerdName = "io.containerd.image.name"
	annotationName           = "org.opencontainers.image.ref.name"

	tarBlock   = 512
	tarTrailer = 2 * tarBlock
	// afterChecksum is the one byte of a header that its checksum leaves out.
	afterChecksum = 155
	maxEntries    = 100_000
)

var (
	blobName = regexp.MustCompile(`^` + blobDir + `[0-9a-f]{64}$`)

	errNoArchive = errors.New("it is not an archive from `gpuwright mirror pack` or `gpuwright image save`; if it has been compressed, decompress it")
	errTruncated = errors.New("it is truncated: copy it again, or pack it again")
)

func altered(format string, args ...any) error {
	return fmt.Errorf("it has been altered or damaged (%w): copy it again, or pack it again", fmt.Errorf(format, args...))
}

// Archive is read in place. Nothing is ever unpacked, so no name in it can lead anywhere.
type Archive struct {
	Images []*Image
	// Digest is that of the index, and so stands for all the names and content.
	Digest v1.Hash

	entries map[string]*io.SectionReader
}

// OpenArchive checks an archive's structure and manifests. Verify checks the layers too.
func OpenArchive(ctx context.Context, file io.ReaderAt, size int64) (*Archive, error) {
	entries, err := listEntries(io.NewSectionReader(file, 0, size))
	if err != nil {
		return nil, err
	}
	archive := &Archive{entries: entries}
	index, err := archive.readIndex()
	if err != nil {
		return nil, err
	}
	for _, entry := range slices.Sorted(maps.Keys(entries)) {
		if !blobName.MatchString(entry) && !slices.Contains([]string{layoutFile, indexFile, checksumFile}, entry) {
			return nil, altered("it holds %q", entry)
		}
	}
	for _, root := range index.Manifests {
		image, err := archive.load(ctx, root)
		if err != nil {
			return nil, altered("%w", err)
		}
		archive.Images = append(archive.Images, image)
	}
	return archive, nil
}

func listEntries(file *io.SectionReader) (map[string]*io.SectionReader, error) {
	entries, reader := map[string]*io.SectionReader{}, tar.NewReader(file)
	var end int64
	for {
		header, err := reader.Next()
		switch {
		case err != nil && len(entries) == 0:
			return nil, errNoArchive
		case errors.Is(err, io.ErrUnexpectedEOF), errors.Is(err, io.EOF) && file.Size() < end+tarTrailer:
			return nil, errTruncated
		case errors.Is(err, io.EOF):
			return entries, wantOnly(0, file, end, file.Size()-end)
		case err != nil:
			return nil, altered("%w", err)
		case header.Typeflag != tar.TypeReg && entries[layoutFile] == nil:
			return nil, errNoArchive
		case header.Typeflag != tar.TypeReg || entries[header.Name] != nil || len(entries) == maxEntries:
			return nil, altered("it holds %q", header.Name)
		}
		start, _ := file.Seek(0, io.SeekCurrent)
		if header.Size > file.Size()-start {
			return nil, errTruncated
		}
		entries[header.Name], end = io.NewSectionReader(file, start, header.Size), start+padded(header.Size)
		if err := cmp.Or(wantOnly(' ', file, start-tarBlock+afterChecksum, 1), wantOnly(0, file, start+header.Size, end-start-header.Size)); err != nil {
			return nil, err
		}
	}
}

func padded(size int64) int64 { return (size + tarBlock - 1) / tarBlock * tarBlock }

// wantOnly checks bytes that a tar reader passes over.
func wantOnly(filler byte, file io.ReaderAt, from, length int64) error {
	gap, err := io.ReadAll(io.NewSectionReader(file, from, min(length, maxManifest)))
	if err == nil && bytes.Count(gap, []byte{filler}) < len(gap) {
		return altered("it has stray bytes near offset %d", from)
	}
	return err
}

func (a *Archive) small(name string) []byte {
	if a.entries[name] == nil {
		return nil
	}
	content, _ := io.ReadAll(io.NewSectionReader(a.entries[name], 0, maxManifest)) // what cannot be read fails its check
	return content
}

func checksumLine(index []byte) string { return digestOf(index).Hex + "  " + indexFile + "\n" }

func (a *Archive) readIndex() (*v1.IndexManifest, error) {
	raw, index := a.small(indexFile), &v1.IndexManifest{}
	err := json.Unmarshal(raw, index)
	format, _ := strconv.Atoi(index.Annotations[annotationFormat])
	switch {
	case a.entries[checksumFile] == nil && format == 0:
		return nil, errNoArchive
	case string(a.small(checksumFile)) != checksumLine(raw):
		return nil, altered("%s does not match its checksum", indexFile)
	case format > archiveFormat:
		return nil, fmt.Errorf("it has format %d, and this release reads up to %d: use the gpuwright that packed it", format, archiveFormat)
	case err != nil || format < 1 || len(index.Manifests) == 0 || string(a.small(layoutFile)) != layoutContent:
		return nil, altered("%s or %s is not as gpuwright writes it", indexFile, layoutFile)
	}
	a.Digest = digestOf(raw)
	return index, nil
}

func (a *Archive) load(ctx context.Context, root v1.Descriptor) (*Image, error) {
	name, err := imagename.Parse(root.Annotations[annotationContainerdName])
	if err != nil {
		return nil, err
	}
	if name.Digest != "" && name.Digest != root.Digest.String() {
		return nil, fmt.Errorf("%s: %w", name, errWrongContent)
	}
	image, err := Load(ctx, name, root, a)
	image.Role = root.Annotations[annotationRole]
	for _, blob := range image.blobs {
		if err == nil {
			_, err = a.Open(ctx, blob, 0)
		}
	}
	return image, err
}

// Open implements Source.
func (a *Archive) Open(_ context.Context, content v1.Descriptor, offset int64) (io.ReadCloser, error) {
	entry := a.entries[blobDir+content.Digest.Hex]
	if entry == nil || entry.Size() != content.Size {
		return nil, fmt.Errorf("%s is missing, or of another size", content.Digest)
	}
	return io.NopCloser(io.NewSectionReader(entry, offset, content.Size-offset)), nil
}

// Verify reads every blob, once.
func (a *Archive) Verify(ctx context.Context) error {
	for _, name := range slices.Sorted(maps.Keys(a.entries)) {
		digest, isBlob := strings.CutPrefix(name, blobDir)
		if !isBlob {
			continue
		}
		blob := v1.Descriptor{Digest: v1.Hash{Algorithm: "sha256", Hex: digest}, Size: a.entries[name].Size()}
		content := checked(ctx, io.NopCloser(io.NewSectionReader(a.entries[name], 0, blob.Size)), blob, 0, sha256.New())
		if _, err := io.Copy(io.Discard, content); errors.Is(err, errWrongContent) {
			return altered("%w", err)
		} else if err != nil {
			return err
		}
	}
	return nil
}
