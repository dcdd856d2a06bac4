package cli

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/gpuwright/gpuwright/internal/image"
	"github.com/gpuwright/gpuwright/internal/install"
)

func (a *app) imageCommand() *cobra.Command {
	push := &cobra.Command{
		Use:   "push REGISTRY",
		Short: "Copy the image to a registry, for plain Helm or `gpuwright manifests`",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 {
				return errors.New("name one registry, as in `gpuwright image push registry.example.com/team`")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			carried, err := image.Carried()
			if err != nil {
				return err
			}
			plan, err := (&install.Request{Registry: args[0], Carried: carried}).Plan(nil)
			if err != nil {
				return err
			}
			if err := image.Push(cmd.Context(), carried, plan.Image.Context()); err != nil {
				return err
			}
			pushed := struct {
				Image string `json:"image"`
			}{plan.Image.String()}
			return a.print(pushed, func(p *page) { p.line("%s", pushed.Image) })
		},
	}
	a.addOutputFlag(push)
	cmd := &cobra.Command{
		Use:   "image",
		Short: "Work with the image that this program carries",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	cmd.AddCommand(push)
	return cmd
}
