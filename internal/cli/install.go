package cli

import (
	"context"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpuwright/gpuwright/internal/image"
	"github.com/gpuwright/gpuwright/internal/install"
	"github.com/gpuwright/gpuwright/internal/version"
)

// installPatience outlasts a first failed pull and the replacement of a pod that failed before.
const installPatience = 15 * time.Second

type installOptions struct {
	chartFlags
	resetValues, wait bool
	timeout           time.Duration
}

func (a *app) installCommand() *cobra.Command {
	var options installOptions
	cmd := &cobra.Command{
		Use:   "install [--registry REGISTRY]",
		Short: "Install or upgrade gpuwright, and wait for the GPUs",
		Long:  "Install or upgrade gpuwright, and wait for the GPUs. It is safe to run again, and keeps the values given before.",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return a.install(cmd.Context(), &options) },
	}
	options.add(cmd, "push the image to this registry, and have the nodes pull it from there")
	cmd.Flags().BoolVar(&options.resetValues, "reset-values", false, "forget the values of the installed release")
	cmd.Flags().BoolVar(&options.wait, "wait", true, "wait for the nodes")
	cmd.Flags().DurationVar(&options.timeout, "timeout", defaultTimeout, "how long to wait")
	a.addOutputFlag(cmd)
	return cmd
}

// install does first whatever can fail without leaving anything behind.
func (a *app) install(ctx context.Context, options *installOptions) error {
	request, err := options.request(a.stdin)
	if err != nil {
		return err
	}
	cluster, err := a.connect(ctx)
	if err != nil {
		return err
	}
	release, err := install.Open(ctx, cluster)
	if err != nil {
		return err
	}
	installed := release.Values()
	if options.resetValues {
		installed = nil
	}
	plan, err := request.Plan(installed)
	if err != nil {
		return err
	}
	if err := a.provideImage(ctx, request, plan); err != nil {
		return err
	}
	if err := ctx.Err(); err != nil {
		return err
	}

	a.progress("Installing gpuwright %s in namespace %s", version.Version, cluster.Namespace)
	if err := release.Apply(ctx, plan.Values); err != nil {
		return err
	}
	if !options.wait {
		a.progress("Next: %s", a.command("status --wait"))
		return nil
	}
	state, err := a.waitFor(ctx, cluster, options.timeout, installPatience)
	if err != nil {
		return err
	}
	a.progress("")
	err = a.printStatus(state)
	switch {
	case !state.Ready:
		a.progress("\ngpuwright is installed and keeps trying. After the fixes above: %s", a.command("status --wait"))
	case len(state.Nodes) == 0:
		a.progress("\nNext: add a GPU node, then run %s", a.command("status --wait"))
	default:
		a.progress("\nNext: %s", a.command("test"))
	}
	return err
}

func (a *app) provideImage(ctx context.Context, request *install.Request, plan *install.Plan) error {
	ours := request.Carried != nil && !request.NamesImage()
	if ours && request.Registry != "" {
		a.progress("Pushing %s", plan.Image)
		return image.Push(ctx, request.Carried, plan.Image.Context())
	}
	switch {
	case !image.KnownAbsent(ctx, plan.Image):
		return nil
	case ours:
		return fmt.Errorf("the registry does not have %s: pass --registry to push it", plan.Image)
	case request.NamesImage():
		return fmt.Errorf("the registry does not have %s: correct image.tag or image.digest, or leave them out and push with --registry", plan.Image)
	}
	return fmt.Errorf("the registry does not have %s, and --registry cannot push it: %w", plan.Image, image.ErrNotCarried)
}
