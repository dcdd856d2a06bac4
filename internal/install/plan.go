package install

import (
	"cmp"
	"errors"
	"fmt"
	"strings"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"helm.sh/helm/v4/pkg/chart/v2/loader"

	"github.com/gpuwright/gpuwright/internal/image"
	"github.com/gpuwright/gpuwright/internal/version"
)

// Request is what a user asked for.
type Request struct {
	Values Values
	// Registry is the --registry flag.
	Registry string
	// Carried is the CLI's own image, if it has one.
	Carried v1.Image
}

// Plan is a request joined with the values of the installed release.
type Plan struct {
	Values Values
	// Image is what the nodes will pull.
	Image name.Reference
}

// ErrNoRegistry is returned when nothing says where nodes would pull from.
var ErrNoRegistry = errors.New("the nodes have no image to pull: name a registry that they can reach with --registry, such as --registry registry.example.com/team")

// Check finds what is wrong with a request by itself, so that this needs no cluster.
func (r *Request) Check() error {
	if _, err := r.Plan(nil); !errors.Is(err, ErrNoRegistry) {
		return err
	}
	return nil
}

// NamesImage reports whether the user chose the image, instead of leaving that to us.
func (r *Request) NamesImage() bool {
	return stringAt(r.Values, "image.tag") != "" || stringAt(r.Values, "image.digest") != ""
}

// Plan lays the request over the installed values. The installed image is never kept: a chart goes with its own.
func (r *Request) Plan(installed Values) (*Plan, error) {
	pin := map[string]any{"tag": "", "digest": ""}
	values := loader.MergeMaps(loader.MergeMaps(installed, map[string]any{"image": pin}), r.Values)
	if r.Registry != "" {
		registry := strings.TrimRight(r.Registry, "/")
		if _, err := image.Repository(registry, releaseName); err != nil {
			return nil, err
		}
		values["registry"] = registry
	}
	complete, err := withDefaults(values)
	if err != nil {
		return nil, err
	}
	registry := stringAt(complete, "registry")
	if registry == "" {
		return nil, ErrNoRegistry
	}
	repository, err := image.Repository(registry, stringAt(complete, "image.repository"))
	if err != nil {
		return nil, err
	}

	digest := stringAt(complete, "image.digest")
	if r.Carried != nil && !r.NamesImage() {
		hash, err := r.Carried.Digest()
		if err != nil {
			return nil, fmt.Errorf("reading the carried image: %w", err)
		}
		digest = hash.String()
		values = loader.MergeMaps(values, map[string]any{"image": map[string]any{"digest": digest}})
	}
	if digest != "" {
		return &Plan{values, repository.Digest(digest)}, nil
	}
	return &Plan{values, repository.Tag(cmp.Or(stringAt(complete, "image.tag"), version.Version))}, nil
}
