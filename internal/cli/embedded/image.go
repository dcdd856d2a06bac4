// Package embedded gives the CLI the image that it carries.
package embedded

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/base/imagename"
	"github.com/gpuwright/gpuwright/internal/base/version"
	"github.com/gpuwright/gpuwright/internal/cli/oci"
)

// ErrNotCarried is returned by a CLI from `go install` or plain `go build`.
var ErrNotCarried = errors.New("this build of gpuwright carries no image. Use a release or `make build`, " +
	"or install an image that a registry has with `--set registry=REGISTRY`, and image.repository and image.tag if need be")

// Carried returns the image that was built with this CLI, for all its architectures.
func Carried() (*oci.Image, error) {
	if len(archive) == 0 {
		return nil, ErrNotCarried
	}
	opened, err := oci.OpenArchive(context.Background(), bytes.NewReader(archive), int64(len(archive)))
	if err != nil {
		return nil, fmt.Errorf("reading the carried image: %w", err)
	}
	return opened.Images[0], nil
}

// Name is what this release's image is called in an archive, and on a node that has imported that.
func Name() imagename.Name {
	return imagename.Name{Registry: imagename.Local, Path: v1alpha1.AppName, Tag: version.Version}
}

// CleanRegistry checks a registry that a user has named, which may have a path.
func CleanRegistry(registry string) (string, error) {
	registry = strings.TrimRight(registry, "/")
	if _, err := imagename.Parse(registry + "/" + v1alpha1.AppName + ":tag"); err != nil {
		return "", fmt.Errorf("%q is not a registry: give a host with an optional port and path, and no scheme, such as registry.example.com:5000/team", imagename.Redact(registry))
	}
	return registry, nil
}
