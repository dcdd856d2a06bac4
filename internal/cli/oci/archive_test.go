package oci

import (
	"archive/tar"
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/gpuwright/gpuwright/internal/base/imagename"
)

// formatOne was written by the first release that packed archives. It is never to be made again.
func formatOne() []byte { return must(os.ReadFile("testdata/format-1.tar")) }

func TestTheFirstFormatStillOpens(t *testing.T) {
	archive := must(open(t.Context(), formatOne()))
	if image := archive.Images[0]; image.Name.String() != "nvcr.io/nvidia/driver:1" || image.Root.Digest.Hex[:12] != "d21620ccdc70" || archive.Digest.Hex[:12] != "6e6e6ff93479" {
		t.Errorf("it has the digest %s, and holds %s as %s", archive.Digest, image.Name, image.Root.Digest)
	}
}

func TestEveryTruncationAndEveryChangedByteIsRefused(t *testing.T) {
	whole := formatOne()
	for at := range whole {
		if _, err := open(t.Context(), whole[:at]); err == nil || at >= tarBlock && !strings.Contains(err.Error(), "truncated") {
			t.Fatalf("cut to %d of %d bytes, it gives %v", at, len(whole), err)
		}
		whole[at] ^= 0x55
		if _, err := open(t.Context(), whole); err == nil {
			t.Fatalf("byte %d can change unnoticed", at)
		}
		whole[at] ^= 0x55
	}
}

// repack writes the archive again as one who knows the format would: with an edited index, its checksum, and more entries.
func repack(old, replacement string, extra ...tar.Header) []byte {
	var out bytes.Buffer
	var index []byte
	from, to := tar.NewReader(bytes.NewReader(formatOne())), tar.NewWriter(&out)
	for header, err := from.Next(); err == nil; header, err = from.Next() {
		content := must(io.ReadAll(from))
		switch header.Name {
		case indexFile:
			content = bytes.ReplaceAll(content, []byte(old), []byte(replacement))
			index = content
		case checksumFile:
			content = []byte(checksumLine(index))
		}
		header.Size = int64(len(content))
		must(0, to.WriteHeader(header))
		must(to.Write(content))
	}
	for i := range extra {
		must(0, to.WriteHeader(&extra[i]))
	}
	must(0, to.Close())
	return out.Bytes()
}

func TestAnArchiveCanNameNothingOutsideItsTarget(t *testing.T) {
	if _, err := open(t.Context(), repack("", "")); err != nil {
		t.Fatal(err)
	}
	for want, content := range map[string][]byte{
		`holds "../escaped"`:    repack("", "", tar.Header{Name: "../escaped"}),
		`holds "/tmp/escaped"`:  repack("", "", tar.Header{Name: "/tmp/escaped"}),
		`holds "link"`:          repack("", "", tar.Header{Name: "link", Typeflag: tar.TypeSymlink, Linkname: ".."}),
		`holds "index.json"`:    repack("", "", tar.Header{Name: indexFile}),
		"is not an image's":     repack("nvidia/driver", "../../other/team"),
		"is missing":            repack(`"size":`, `"size":1`),
		"has format 2":          repack(`version":"1"`, `version":"2"`),
		"is not an archive":     []byte(strings.Repeat("some text\n", 500)),
		"not match its digest)": repack("driver:1", "driver@sha256:"+strings.Repeat("0", 64)),
	} {
		_, err := open(t.Context(), content)
		wantError(t, err, want)
	}
}

type zeros struct{}

func (zeros) Read(p []byte) (int, error) {
	clear(p)
	return len(p), nil
}

// withZeros has one more blob than its memory.
type withZeros struct{ Memory }

func (s withZeros) Open(ctx context.Context, content v1.Descriptor, offset int64) (io.ReadCloser, error) {
	if s.Memory[content.Digest] == nil {
		return io.NopCloser(zeros{}), nil
	}
	return s.Memory.Open(ctx, content, offset)
}

func TestLayersAreNotHeldInMemory(t *testing.T) {
	const size = 64 << 20
	sum, source := sha256.New(), withZeros{Memory{}}
	must(io.CopyN(sum, zeros{}, size))
	layer := v1.Descriptor{MediaType: types.OCILayer, Size: size, Digest: v1.Hash{Algorithm: "sha256", Hex: hex.EncodeToString(sum.Sum(nil))}}
	root := source.Add(types.OCIManifestSchema1, must(json.Marshal(v1.Manifest{Config: source.Add(types.OCIConfigJSON, []byte("{}")), Layers: []v1.Descriptor{layer}})))
	image := must(Load(t.Context(), imagename.Name{Registry: "r.example.com", Path: "big", Tag: "1"}, root, source))

	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	path := filepath.Join(t.TempDir(), "a.tar")
	must(Pack(t.Context(), path, []*Image{image}, nil))
	file := must(os.Open(path))
	defer func() { _ = file.Close() }()
	must(0, must(OpenArchive(t.Context(), file, must(file.Stat()).Size())).Verify(t.Context()))
	if runtime.ReadMemStats(&after); after.TotalAlloc-before.TotalAlloc > size/16 {
		t.Errorf("a layer of %d bytes took %d of memory", size, after.TotalAlloc-before.TotalAlloc)
	}
}
