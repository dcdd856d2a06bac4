package commands

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/gpuwright/gpuwright/internal/base/version"
	"github.com/gpuwright/gpuwright/internal/cli/connect"
	"github.com/gpuwright/gpuwright/internal/cli/doctor"
	"github.com/gpuwright/gpuwright/internal/cli/embedded"
	"github.com/gpuwright/gpuwright/internal/cli/install"
	"github.com/gpuwright/gpuwright/internal/cli/oci"
	"github.com/gpuwright/gpuwright/internal/cli/overview"
	"github.com/gpuwright/gpuwright/internal/cli/userfile"
)

// installPatience outlasts a first failed pull and the replacement of a pod that failed before.
const installPatience = 15 * time.Second

type installOptions struct {
	chartFlags
	resetValues, relaxPodSecurity, wait bool
	timeout                             time.Duration
	pullSecretFile                      string
}

// installation is one run of the command.
type installation struct {
	*installOptions
	request    *install.Request
	registries *oci.Registries
	cluster    *connect.Cluster
	release    *install.Release
	plan       *install.Plan
	// login is for the pull secret, if one is to be made.
	login []byte
}

func (a *app) installCommand() *cobra.Command {
	var options installOptions
	cmd := &cobra.Command{
		Use:   "install [--registry REGISTRY | --mirror REGISTRY | --preloaded]",
		Short: "Install or upgrade gpuwright, and wait for the GPUs",
		Long:  "Install or upgrade gpuwright, and wait for the GPUs. It is safe to run again, and keeps the values given before.",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return a.install(cmd.Context(), &options) },
	}
	options.add(cmd, "push the image to this registry, and have the nodes pull it from there")
	cmd.Flags().StringVar(&options.pullSecretFile, "pull-secret-file", "", "a Docker config.json, whose login for that registry the nodes get as a pull secret")
	a.addRegistryFlags(cmd)
	cmd.Flags().BoolVar(&options.resetValues, "reset-values", false, "forget the values of the installed release")
	cmd.Flags().BoolVar(&options.relaxPodSecurity, "relax-pod-security", false, "allow privileged pods in a namespace that gpuwright did not create")
	cmd.Flags().BoolVar(&options.wait, "wait", true, "wait for the nodes")
	cmd.Flags().DurationVar(&options.timeout, "timeout", defaultTimeout, "how long to wait")
	return cmd
}

// install does first whatever can fail without leaving anything behind.
func (a *app) install(ctx context.Context, options *installOptions) error {
	request, err := options.request(a.stdin)
	if err != nil {
		return err
	}
	registries, err := a.registries()
	if err != nil {
		return err
	}
	var dockerConfig []byte
	if request.PullSecret = options.pullSecretFile != ""; request.PullSecret {
		if dockerConfig, err = userfile.Read(options.pullSecretFile, a.stdin); err != nil {
			return fmt.Errorf("cannot read --pull-secret-file: %w", err)
		}
	}
	cluster, err := a.connect(ctx)
	if err != nil {
		return err
	}
	release, err := install.Open(ctx, cluster)
	if errors.Is(err, install.ErrNoRights) {
		// The doctor names all that is lacking.
		objects, renderErr := install.Objects(ctx, cluster.Namespace, install.AnyRegistry)
		return cmp.Or(renderErr, a.preflight(ctx, cluster, doctor.Preflight{Objects: objects, Provisional: true}), err)
	}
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
	run := &installation{installOptions: options, request: request, registries: registries, cluster: cluster, release: release, plan: plan}
	if request.PullSecret {
		host, _, _ := strings.Cut(cmp.Or(plan.Mirror, plan.Image.Registry), "/")
		if run.login, err = install.PullLogin(dockerConfig, host); err != nil {
			return fmt.Errorf("cannot use --pull-secret-file %s: %w", options.pullSecretFile, err)
		}
	}
	if err := a.apply(ctx, run); err != nil {
		return err
	}
	if !options.wait {
		a.progress("Next: %s", a.command("status --wait"))
		return nil
	}
	state, err := a.waitFor(ctx, cluster, options.timeout, installPatience, (*overview.Overview).ApartFromMaintenance)
	if err != nil {
		return err
	}
	a.progress("")
	err = a.printStatus(state, false)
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

// apply asks the doctor before it creates anything, and again in a namespace that it had to make or label.
func (a *app) apply(ctx context.Context, run *installation) error {
	cluster, plan := run.cluster, run.plan
	namespace, err := install.PlanNamespace(ctx, cluster, run.relaxPodSecurity)
	if err != nil {
		return err
	}
	objects, err := install.Objects(ctx, cluster.Namespace, plan.Values)
	if err != nil {
		return err
	}
	if err := a.preflight(ctx, cluster, doctor.Preflight{Objects: objects, Provisional: namespace.Needed()}); err != nil {
		return err
	}
	if err := errors.Join(a.provideImage(ctx, run.registries, run.request, plan), ctx.Err()); err != nil {
		return err
	}

	a.progress("Installing gpuwright %s in namespace %s", version.Version, cluster.Namespace)
	ctx = context.WithoutCancel(ctx) // an interrupt is honored after these short steps
	if err := namespace.Apply(ctx); err != nil {
		return fmt.Errorf("the cluster refused namespace %s, and is as it was: %w", cluster.Namespace, err)
	}
	if namespace.Needed() {
		err = a.preflight(ctx, cluster, doctor.Preflight{Objects: objects})
	}
	if err == nil {
		err = run.applyRelease(ctx)
	}
	if err != nil {
		if undoErr := namespace.Undo(ctx); undoErr != nil {
			a.progress("Namespace %s could not be put back as it was: %v", cluster.Namespace, undoErr)
		}
	}
	return err
}

// applyRelease stores the pull secret first, so that no pod's first pull fails.
func (i *installation) applyRelease(ctx context.Context) error {
	if i.login == nil {
		return i.release.Apply(ctx, i.plan.Values)
	}
	undo, err := install.ApplyPullSecret(ctx, i.cluster, i.login)
	if err != nil {
		return fmt.Errorf("cannot store the pull secret: %w", err)
	}
	if err := i.release.Apply(ctx, i.plan.Values); err != nil {
		return errors.Join(err, undo(ctx))
	}
	return nil
}

// preflight prints the doctor's findings only if they stop the install.
func (a *app) preflight(ctx context.Context, cluster *connect.Cluster, preflight doctor.Preflight) error {
	examination, err := doctor.New(ctx, cluster)
	if err != nil {
		return err
	}
	if err := examination.BeforeInstall(ctx, preflight); err != nil || examination.OK {
		return err
	}
	defer a.progress("\nNothing was installed or changed. After the fix above, run this command again.")
	return a.printDiagnosis(&examination.Diagnosis)
}

func (a *app) provideImage(ctx context.Context, registries *oci.Registries, request *install.Request, plan *install.Plan) error {
	ours := request.Carried != nil && !request.NamesImage()
	if plan.Preloaded {
		return nil
	}
	if ours && request.Registry != "" {
		return a.pushCarried(ctx, registries, request.Carried, plan.Image)
	}
	switch err := registries.Find(ctx, plan.Image); {
	case err == nil:
		if theirs := registries.KnownVersion(ctx, plan.Image); theirs != "" && theirs != version.Version {
			return fmt.Errorf("the chart is of gpuwright %s and the image %s is of %s: use that release's gpuwright, or leave out image.tag and image.digest and push with --registry",
				version.Version, plan.Image, theirs)
		}
		return nil
	case !errors.Is(err, oci.ErrMissing):
		// It may well serve the nodes.
		a.progress("Could not check %s from here: %v.", plan.Image, err)
		return nil
	case ours && plan.Mirror != "":
		return a.pushCarried(ctx, registries, request.Carried, plan.Image)
	case ours:
		return fmt.Errorf("the registry does not have %s: pass --registry to push it", plan.Image)
	case request.NamesImage():
		return fmt.Errorf("the registry does not have %s: correct image.tag or image.digest, or leave them out and push with --registry", plan.Image)
	}
	return fmt.Errorf("the registry does not have %s, and --registry cannot push it: %w", plan.Image, embedded.ErrNotCarried)
}
