package install

import (
	"cmp"
	"errors"
	"fmt"

	"helm.sh/helm/v4/pkg/chart/v2/loader"

	"github.com/gpuwright/gpuwright/internal/base/imagename"
	"github.com/gpuwright/gpuwright/internal/base/version"
	"github.com/gpuwright/gpuwright/internal/cli/embedded"
	"github.com/gpuwright/gpuwright/internal/cli/oci"
)

// Request is what a user asked for.
type Request struct {
	Values Values
	// Registry, Mirror and Preloaded are the flags that say where nodes get our image.
	Registry, Mirror string
	Preloaded        bool
	// PullSecret is true if the install is to make a pull secret.
	PullSecret bool
	// Carried is the CLI's own image, if it has one.
	Carried *oci.Image
}

// Plan is a request joined with the values of the installed release.
type Plan struct {
	Values Values
	// Image is what the nodes will run. They pull it unless it is Preloaded.
	Image     imagename.Name
	Preloaded bool
	// Mirror may be empty.
	Mirror      string
	DriverImage string
}

// ErrNoRegistry is returned when nothing says where nodes would pull from.
var ErrNoRegistry = errors.New("the nodes have no image to pull: name a registry that they can reach with --registry, such as --registry registry.example.com/team; " +
	"in an air gap use --mirror, and with no registry at all --preloaded (docs/air-gap.md)")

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
	values, err := r.layOver(installed)
	if err != nil {
		return nil, err
	}
	complete, err := withDefaults(values)
	if err != nil {
		return nil, err
	}
	plan := &Plan{Values: values, Preloaded: isTrueAt(complete, "image.preloaded"), Mirror: stringAt(complete, "mirror"), DriverImage: stringAt(complete, "driverImage")}
	registry := cmp.Or(plan.Mirror, stringAt(complete, "registry"))
	switch {
	case plan.Preloaded:
		registry = imagename.Local
	case registry == "":
		return nil, ErrNoRegistry
	case r.Registry != "" && registry != stringAt(complete, "registry"):
		return nil, fmt.Errorf("the nodes pull every image from the mirror %s: leave out --registry, or stop using the mirror with --set mirror=", plan.Mirror)
	}
	for _, named := range []string{registry, cmp.Or(plan.Mirror, registry)} {
		if _, err := embedded.CleanRegistry(named); err != nil {
			return nil, err
		}
	}

	digest := stringAt(complete, "image.digest")
	// A runtime knows an imported image by its tag alone.
	if r.Carried != nil && !r.NamesImage() && !plan.Preloaded {
		digest = r.Carried.Root.Digest.String()
		plan.Values = withImage(values, "digest", digest)
	}
	pin := ":" + cmp.Or(stringAt(complete, "image.tag"), version.Version)
	if digest != "" {
		pin = "@" + digest
	}
	plan.Image, err = imagename.Parse(registry + "/" + stringAt(complete, "image.repository") + pin)
	return plan, err
}

func (r *Request) layOver(installed Values) (values Values, err error) {
	values = withImage(withImage(installed, "tag", ""), "digest", "")
	if isTrueAt(values, "image.preloaded") && r.Registry+r.Mirror != "" {
		values = withImage(values, "preloaded", false)
	}
	if values = loader.MergeMaps(values, r.Values); r.Preloaded {
		values = withImage(values, "preloaded", true)
	}
	for key, flag := range map[string]string{"registry": r.Registry, "mirror": r.Mirror} {
		if flag != "" {
			if values[key], err = embedded.CleanRegistry(flag); err != nil {
				return nil, err
			}
		}
	}
	if r.PullSecret {
		values = withPullSecret(values)
	}
	return values, nil
}

func withImage(values Values, key string, value any) Values {
	return loader.MergeMaps(values, map[string]any{"image": map[string]any{key: value}})
}
