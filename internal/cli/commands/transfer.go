package commands

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpuwright/gpuwright/internal/base/imagename"
	"github.com/gpuwright/gpuwright/internal/base/version"
	"github.com/gpuwright/gpuwright/internal/cli/oci"
	"github.com/gpuwright/gpuwright/internal/cli/userfile"
)

// progressEvery suits a log as well as a terminal.
const progressEvery = 2 * time.Second

func (a *app) addRegistryFlags(cmd *cobra.Command) {
	cmd.Flags().StringVar(&a.registryCA, "registry-ca", "", "a PEM file with the CAs of private registries, to trust beside this machine's")
}

func (a *app) registries() (*oci.Registries, error) {
	if a.registryCA == "" {
		return oci.NewRegistries(nil)
	}
	var registries *oci.Registries
	authorities, err := userfile.Read(a.registryCA, a.stdin)
	if err == nil {
		registries, err = oci.NewRegistries(authorities)
	}
	if err != nil {
		return nil, fmt.Errorf("cannot use --registry-ca %s: %w", a.registryCA, err)
	}
	return registries, nil
}

// transferProgress prints a line when an image is done, and now and then before that.
func (a *app) transferProgress() oci.Progress {
	shown := time.Now()
	var finished *oci.Image
	return func(image *oci.Image, done int64) {
		size := image.Size()
		if image == finished || done < size && time.Since(shown) < progressEvery {
			return
		}
		if shown = time.Now(); done == size {
			finished = image
		}
		a.progress("  %s: %d%% of %s", image.Name, 100*done/max(size, 1), megabytes(size))
	}
}

func megabytes(size int64) string { return fmt.Sprintf("%.1f MB", float64(size)/1e6) }

// pushCarried tags the image with our version, whatever name the nodes will know it by.
func (a *app) pushCarried(ctx context.Context, registries *oci.Registries, carried *oci.Image, to imagename.Name) error {
	a.progress("Pushing %s", to)
	to.Tag = version.Version
	return registries.Push(ctx, carried, to, nil)
}
