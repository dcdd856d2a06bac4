package oci

import (
	"bytes"
	"context"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/types"
)

// Progress is told how many of an image's bytes are where they belong. It may be nil.
type Progress func(image *Image, done int64)

func (p Progress) report(image *Image, done int64) {
	if p != nil {
		p(image, done)
	}
}

// counter tells how much has been written to it.
type counter struct {
	count  int64
	report func(count int64)
}

func (c *counter) Write(p []byte) (int, error) {
	c.count += int64(len(p))
	c.report(c.count)
	return len(p), nil
}

type readCloser struct {
	io.Reader
	io.Closer
}

// checkedReader holds back the last bytes of content that is wrong, so that no receiver takes it for whole.
type checkedReader struct {
	ctx  context.Context
	from io.Reader
	want v1.Hash
	left int64
	sum  hash.Hash
}

func checked(ctx context.Context, from io.ReadCloser, blob v1.Descriptor, offset int64, sum hash.Hash) io.ReadCloser {
	return readCloser{&checkedReader{ctx, io.LimitReader(from, blob.Size-offset), blob.Digest, blob.Size - offset, sum}, from}
}

func (r *checkedReader) Read(p []byte) (int, error) {
	if err := r.ctx.Err(); err != nil {
		return 0, err
	}
	n, err := r.from.Read(p)
	r.sum.Write(p[:n])
	r.left -= int64(n)
	if (r.left <= 0 || errors.Is(err, io.EOF)) && (r.left != 0 || hex.EncodeToString(r.sum.Sum(nil)) != r.want.Hex) {
		return 0, fmt.Errorf("%s: %w", r.want, errWrongContent)
	}
	return n, err
}

// Memory is a source for an image that is being built.
type Memory map[v1.Hash][]byte

// Add stores content.
func (m Memory) Add(mediaType types.MediaType, content []byte) v1.Descriptor {
	digest := digestOf(content)
	m[digest] = content
	return v1.Descriptor{MediaType: mediaType, Size: int64(len(content)), Digest: digest}
}

// Open implements Source.
func (m Memory) Open(_ context.Context, content v1.Descriptor, offset int64) (io.ReadCloser, error) {
	return io.NopCloser(io.NewSectionReader(bytes.NewReader(m[content.Digest]), offset, content.Size-offset)), nil
}

func digestOf(content []byte) v1.Hash {
	digest, _, _ := v1.SHA256(bytes.NewReader(content)) // reading memory cannot fail
	return digest
}
