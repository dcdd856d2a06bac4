package commands

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/gpuwright/gpuwright/internal/cli/embedded"
	"github.com/gpuwright/gpuwright/internal/cli/install"
	"github.com/gpuwright/gpuwright/internal/cli/nodeimages"
	"github.com/gpuwright/gpuwright/internal/cli/oci"
)

func (a *app) imageCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "image",
		Short: "Work with the image that this program carries",
	}
	cmd.AddCommand(a.imagePushCommand(), a.imageSaveCommand())
	return cmd
}

// wantArgs shows an example where cobra would only count.
func wantArgs(count int, what, example string) cobra.PositionalArgs {
	return func(cmd *cobra.Command, args []string) error {
		if len(args) != count {
			return fmt.Errorf("name %s, as in `%s %s`", what, cmd.CommandPath(), example)
		}
		return nil
	}
}

func (a *app) imagePushCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "push REGISTRY",
		Short: "Copy the image to a registry, for plain Helm or `gpuwright manifests`",
		Args:  wantArgs(1, "one registry", "registry.example.com/team"),
		RunE: func(cmd *cobra.Command, args []string) error {
			carried, err := embedded.Carried()
			if err != nil {
				return err
			}
			plan, err := (&install.Request{Registry: args[0], Carried: carried}).Plan(nil)
			if err != nil {
				return err
			}
			registries, err := a.registries()
			if err != nil {
				return err
			}
			if err := a.pushCarried(cmd.Context(), registries, carried, plan.Image); err != nil {
				return err
			}
			pushed := struct {
				Image string `json:"image"`
			}{plan.Image.String()}
			return a.print(pushed, func(p *page) { p.line("%s", pushed.Image) })
		},
	}
	a.addRegistryFlags(cmd)
	return cmd
}

func (a *app) imageSaveCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "save FILE",
		Short: "Write the image to a file that nodes can import, for a cluster with no registry",
		Args:  wantArgs(1, "one file", "gpuwright-image.tar"),
		RunE: func(cmd *cobra.Command, args []string) error {
			carried, err := embedded.Carried()
			if err != nil {
				return err
			}
			if _, err := oci.Pack(cmd.Context(), args[0], []*oci.Image{carried}, nil); err != nil {
				return err
			}
			saved := struct {
				File   string `json:"file"`
				Image  string `json:"image"`
				Digest string `json:"digest"`
			}{args[0], carried.Name.String(), carried.Root.Digest.String()}
			err = a.print(saved, func(p *page) { p.line("%s", saved.Image) })
			a.progress("\nImport it on every Linux node, with one of these:")
			for _, command := range nodeimages.ImportCommands {
				a.progress("  %s %s", command, shellWord(args[0]))
			}
			a.progress("Next: %s", a.command("install --preloaded"))
			return err
		},
	}
}
