package commands

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/gpuwright/gpuwright/internal/base/imagename"
	"github.com/gpuwright/gpuwright/internal/base/text"
	"github.com/gpuwright/gpuwright/internal/base/version"
	"github.com/gpuwright/gpuwright/internal/cli/embedded"
	"github.com/gpuwright/gpuwright/internal/cli/oci"
	"github.com/gpuwright/gpuwright/internal/model/driverimage"
)

// roleDriver marks the images from --driver-image, which an install has to be told of too.
const roleDriver = "driver"

func (a *app) mirrorCopyCommand() *cobra.Command {
	var flags mirrorFlags
	cmd := &cobra.Command{
		Use:   "copy REGISTRY",
		Short: "Copy the images to a registry, from a machine that reaches both sides",
		Args:  wantArgs(1, "one registry", "registry.example.com/gpu"),
		RunE: func(cmd *cobra.Command, args []string) error {
			mirror, registries, err := a.target(args[0])
			if err != nil {
				return err
			}
			images, err := a.pullAll(cmd.Context(), registries, &flags)
			if err != nil {
				return err
			}
			if err := a.pushAll(cmd.Context(), registries, images, mirror, mirrorResult{}, flags.words()); err != nil {
				return err
			}
			a.warnOfUncovered(&flags)
			return nil
		},
	}
	flags.add(cmd)
	a.addRegistryFlags(cmd)
	return cmd
}

func (a *app) mirrorPackCommand() *cobra.Command {
	var flags mirrorFlags
	cmd := &cobra.Command{
		Use:   "pack FILE",
		Short: "Pack the images into one archive, to carry inside. If it is interrupted, it goes on when run again",
		Args:  wantArgs(1, "one file", "images.tar"),
		RunE: func(cmd *cobra.Command, args []string) error {
			registries, err := a.registries()
			if err := errors.Join(err, oci.CheckTarget(args[0])); err != nil {
				return err
			}
			images, err := a.pullAll(cmd.Context(), registries, &flags)
			if err != nil {
				return err
			}
			a.progress("Packing %s", text.Count(len(images), "image"))
			digest, err := oci.Pack(cmd.Context(), args[0], images, a.transferProgress())
			if err != nil {
				return err
			}
			err = a.printMirrored(mirrorResult{Archive: args[0], Digest: digest.String()}, images, "")
			a.progress("\nCarry the archive and this program inside. Next: %s",
				a.command("mirror push "+shellWord(filepath.Base(args[0]))+" REGISTRY --digest "+digest.String()))
			a.warnOfUncovered(&flags)
			return err
		},
	}
	flags.add(cmd)
	a.addRegistryFlags(cmd)
	return cmd
}

func (a *app) mirrorPushCommand() *cobra.Command {
	var digest string
	cmd := &cobra.Command{
		Use:   "push FILE REGISTRY",
		Short: "Check an archive, and push its images to a registry",
		Args:  wantArgs(2, "an archive and a registry", "images.tar registry.example.com/gpu"),
		RunE: func(cmd *cobra.Command, args []string) error {
			mirror, registries, err := a.target(args[1])
			if err != nil {
				return err
			}
			archive, file, err := openArchive(cmd.Context(), args[0])
			if err != nil {
				return err
			}
			defer func() { _ = file.Close() }()
			if cmd.Flags().Changed("digest") && strings.TrimPrefix(strings.ToLower(digest), "sha256:") != archive.Digest.Hex {
				return fmt.Errorf("%s is not the archive that was packed, and nothing was pushed: its digest is %s, not %q", args[0], archive.Digest, digest)
			}
			a.progress("Checking %s", args[0])
			if err := archive.Verify(cmd.Context()); err != nil {
				return fmt.Errorf("cannot use %s, and nothing was pushed: %w", args[0], err)
			}
			result := mirrorResult{Archive: args[0], Digest: archive.Digest.String()}
			return a.pushAll(cmd.Context(), registries, archive.Images, mirror, result, " --archive "+shellWord(args[0]))
		},
	}
	cmd.Flags().StringVar(&digest, "digest", "", "refuse any archive but the one for which pack printed this digest")
	a.addRegistryFlags(cmd)
	return cmd
}

func (a *app) target(registry string) (mirror string, registries *oci.Registries, err error) {
	if mirror, err = embedded.CleanRegistry(registry); err == nil {
		registries, err = a.registries()
	}
	return mirror, registries, err
}

func openArchive(ctx context.Context, path string) (*oci.Archive, io.Closer, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, nil, fmt.Errorf("cannot read the archive: %w", err)
	}
	var archive *oci.Archive
	info, err := file.Stat()
	if err == nil {
		archive, err = oci.OpenArchive(ctx, file, info.Size())
	}
	if err != nil {
		_ = file.Close()
		return nil, nil, fmt.Errorf("cannot use %s: %w", path, err)
	}
	return archive, file, nil
}

// pullAll reads every manifest first, so that an image that is missing is found before any layer is copied.
func (a *app) pullAll(ctx context.Context, registries *oci.Registries, flags *mirrorFlags) (images []*oci.Image, err error) {
	wanted, err := a.wantedImages(ctx, flags)
	if err != nil {
		return nil, err
	}
	if carried, err := embedded.Carried(); err == nil {
		images = append(images, carried)
	} else if errors.Is(err, embedded.ErrNotCarried) {
		a.progress("Note: this build of gpuwright carries no image. Name one that a registry has with --image, or use a release.")
	} else {
		return nil, err
	}
	for _, one := range wanted[1:] {
		pulled, err := registries.Pull(ctx, one.name)
		switch {
		case errors.Is(err, oci.ErrMissing) && len(one.neededBy) > 0:
			return nil, fmt.Errorf("%w. It is for %s: choose a driver version that exists for that system, or leave those nodes out with --selector", err, text.Some(one.neededBy))
		case errors.Is(err, oci.ErrMissing):
			return nil, fmt.Errorf("%w. Check its name and tag", err)
		case err != nil:
			return nil, err
		}
		if one.name.Repository() == flags.requests.DriverImage {
			pulled.Role = roleDriver
		}
		images = append(images, pulled)
	}
	if len(images) == 0 {
		return nil, embedded.ErrNotCarried
	}
	return images, nil
}

// pushAll ends with what to do next. configFlags have `mirror config` find the same images.
func (a *app) pushAll(ctx context.Context, registries *oci.Registries, images []*oci.Image, mirror string, result mirrorResult, configFlags string) error {
	taken := map[imagename.Name]*oci.Image{}
	for _, one := range images {
		to := one.Name.In(mirror)
		if other := taken[to]; other != nil && other.Root.Digest != one.Root.Digest {
			return fmt.Errorf("%s and %s differ, and would both become %s: leave one out", other.Name, one.Name, to)
		}
		if taken[to] = one; one.Name.Repository() == embedded.Name().Repository() && one.Name.Tag != version.Version {
			a.progress("Note: the archive has the image of gpuwright %s, and this is %s. An install from here will push and use its own.", one.Name.Tag, version.Version)
		}
	}
	a.progress("Pushing %s to %s", text.Count(len(images), "image"), mirror)
	progress := a.transferProgress()
	for _, one := range images {
		if err := registries.Push(ctx, one, one.Name.In(mirror), progress); err != nil {
			return err
		}
	}
	err := a.printMirrored(result, images, mirror)
	access := "--mirror " + shellWord(mirror)
	if at := slices.IndexFunc(images, func(one *oci.Image) bool { return one.Role == roleDriver }); at >= 0 {
		if driver := images[at].Name; !strings.HasPrefix(imagename.Pulled(driverimage.Repository+":any", mirror), driver.In(mirror).Repository()+":") {
			access += " --set " + shellWord("driverImage="+driver.Repository())
		}
	}
	if a.registryCA != "" {
		access += " --registry-ca " + shellWord(a.registryCA)
	}
	a.progress("\nFor a runtime's own mirror rules: %s\nTo see what is still fetched from outside: %s\n"+
		"If nodes need a login to pull, add --pull-secret-file ~/.docker/config.json to this.\nNext: %s",
		a.command("mirror config RUNTIME "+shellWord(mirror)+configFlags), a.command("doctor "+access), a.command("install "+access))
	return err
}

func (a *app) printMirrored(result mirrorResult, images []*oci.Image, mirror string) error {
	rows := [][]string{{"IMAGE", "SIZE", "DIGEST"}}
	for _, one := range images {
		entry := mirroredImage{Name: one.Name.String(), Digest: one.Root.Digest.String(), Size: one.Size()}
		if mirror != "" {
			entry.Mirrored = one.Name.In(mirror).String()
		}
		result.Images = append(result.Images, entry)
		rows = append(rows, []string{one.Name.In(mirror).String(), megabytes(entry.Size), entry.Digest})
	}
	return a.print(result, func(p *page) { p.table(rows) })
}
