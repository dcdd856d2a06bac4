// Package image gives the CLI the image that it carries, and copies that to a registry.
package image

import (
	"bytes"
	"errors"
	"io"

	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/tarball"
)

// ErrNotCarried is returned by a CLI from plain `go build`.
var ErrNotCarried = errors.New("this build of gpuwright carries no image; build it with `make build`")

// Carried returns the image that was built with this CLI.
func Carried() (v1.Image, error) {
	if len(archive) == 0 {
		return nil, ErrNotCarried
	}
	return tarball.Image(func() (io.ReadCloser, error) { return seekCloser{bytes.NewReader(archive)}, nil }, nil)
}

// seekCloser, unlike io.NopCloser, lets the tar reader skip over layers.
type seekCloser struct{ *bytes.Reader }

func (seekCloser) Close() error { return nil }
