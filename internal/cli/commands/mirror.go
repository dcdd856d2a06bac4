package commands

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/gpuwright/gpuwright/internal/base/imagename"
	"github.com/gpuwright/gpuwright/internal/cli/embedded"
	"github.com/gpuwright/gpuwright/internal/cli/nodeimages"
)

// mirrorResult is what `gpuwright mirror` prints as JSON, except for `config`.
type mirrorResult struct {
	Images []mirroredImage `json:"images"`
	// Archive and Digest are the file's that was written or read.
	Archive string `json:"archive,omitempty"`
	Digest  string `json:"digest,omitempty"`
}

type mirroredImage struct {
	Name     string   `json:"name"`
	NeededBy []string `json:"neededBy,omitempty"`
	// Digest and Size are known once the image has been read, and Mirrored is its name in the mirror.
	Digest   string `json:"digest,omitempty"`
	Size     int64  `json:"size,omitempty"`
	Mirrored string `json:"mirrored,omitempty"`
}

func (a *app) mirrorCommand() *cobra.Command {
	cmd := a.mirrorListCommand()
	cmd.Use, cmd.Short = "mirror", "List, copy or pack every image that a cluster needs, for an air gap"
	cmd.Long = "Work out every image that a cluster needs: gpuwright's, and the driver images for its nodes. Alone, it lists them.\n" +
		"The nodes are read from the cluster, from a file (--from), or named by their system (--os)."
	cmd.Example = "  gpuwright mirror pack images.tar --from nodes.yaml      # outside\n  gpuwright mirror push images.tar registry.example.com   # inside"
	cmd.AddCommand(a.mirrorListCommand(), a.mirrorCopyCommand(), a.mirrorPackCommand(), a.mirrorPushCommand(), a.mirrorConfigCommand())
	return cmd
}

func (a *app) mirrorListCommand() *cobra.Command {
	var flags mirrorFlags
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List the images, one on a line. It asks no registry",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			wanted, err := a.wantedImages(cmd.Context(), &flags)
			if err != nil {
				return err
			}
			var result mirrorResult
			for _, one := range wanted {
				result.Images = append(result.Images, mirroredImage{Name: one.name.String(), NeededBy: one.neededBy})
			}
			if _, err := embedded.Carried(); err == nil {
				a.progress("Note: %s is in no registry. The CLI carries it, and `image save` and `image push` get it out.", embedded.Name())
			} else {
				a.progress("Note: %s is in no registry, and this build does not carry it. A release's CLI does.", embedded.Name())
			}
			return a.print(result, func(p *page) {
				for _, one := range result.Images {
					p.line("%s", one.Name)
				}
			})
		},
	}
	flags.add(cmd)
	return cmd
}

func (a *app) mirrorConfigCommand() *cobra.Command {
	var flags mirrorFlags
	var archive string
	var mirror nodeimages.Mirror
	cmd := &cobra.Command{
		Use:       "config " + strings.Join(nodeimages.Runtimes(), "|") + " REGISTRY",
		Short:     "Print the configuration that has a runtime take these images from a mirror under their own names",
		Args:      wantArgs(2, "a runtime and a registry", "k3s registry.example.com/gpu"),
		ValidArgs: nodeimages.Runtimes(),
		RunE: func(cmd *cobra.Command, args []string) (err error) {
			if mirror.Name, err = embedded.CleanRegistry(args[1]); err != nil {
				return err
			}
			if _, err := nodeimages.Configure(args[0], mirror, nil); err != nil {
				return err
			}
			names, err := a.imageNames(cmd, &flags, archive)
			if err != nil {
				return err
			}
			files, err := nodeimages.Configure(args[0], mirror, names)
			if err != nil {
				return err
			}
			return a.printFiles(files)
		},
	}
	flags.add(cmd)
	cmd.Flags().StringVar(&archive, "archive", "", "take the images from this archive, and ask no cluster")
	cmd.Flags().StringVar(&mirror.CAPath, "ca-path", "", "where nodes have the certificate of the mirror's CA; not for OpenShift")
	return cmd
}

func (a *app) imageNames(cmd *cobra.Command, flags *mirrorFlags, archivePath string) (names []imagename.Name, err error) {
	if archivePath == "" {
		wanted, err := a.wantedImages(cmd.Context(), flags)
		for _, one := range wanted {
			names = append(names, one.name)
		}
		return names, err
	}
	archive, file, err := openArchive(cmd.Context(), archivePath)
	if err != nil {
		return nil, err
	}
	for _, one := range archive.Images {
		names = append(names, one.Name)
	}
	return names, file.Close()
}

func (a *app) printFiles(files []nodeimages.File) error {
	if len(files) == 0 {
		a.progress("No image needs a rule.")
	}
	data := struct {
		Files []nodeimages.File `json:"files"`
	}{append([]nodeimages.File{}, files...)}
	return a.print(data, func(p *page) {
		for _, file := range files {
			if file.Path != "" {
				p.WriteString("# " + file.Path + "\n")
			}
			p.WriteString(file.Content)
		}
	})
}
