// Package commands holds gpuwright's commands, a file for each. Data goes to stdout and progress to stderr.
package commands

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"strings"

	"github.com/go-logr/logr"
	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/cli-runtime/pkg/genericclioptions"
	"k8s.io/klog/v2"
	"sigs.k8s.io/controller-runtime/pkg/log"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/base/text"
	"github.com/gpuwright/gpuwright/internal/cli/connect"
)

// Exit codes.
const (
	exitFine        = 0
	exitProblem     = 1
	exitCouldNotRun = 2
)

// errProblem ends a command that ran, found something wrong and has already said what.
var errProblem = errors.New("a problem was found")

// app is what the commands share.
type app struct {
	stdin          io.Reader
	stdout, stderr io.Writer
	kubeFlags      *genericclioptions.ConfigFlags
	format         format
	registryCA     string
	// name is what the user types to run us.
	name string
}

// Run runs one command and returns its exit code. The arguments start with the program's own name.
func Run(ctx context.Context, args []string, stdin io.Reader, stdout, stderr io.Writer) int {
	// The libraries would log each failure that we go on to explain.
	klog.SetLogger(logr.Discard())
	log.SetLogger(logr.Discard())

	a := &app{stdin: stdin, stdout: stdout, stderr: stderr, kubeFlags: genericclioptions.NewConfigFlags(true), format: formatText}
	a.name, args = invocation(args[0], args[1:])
	root := a.rootCommand()
	root.SetArgs(args)
	root.SetOut(stdout)
	root.SetErr(stderr)
	err := root.ExecuteContext(ctx)
	switch {
	case err == nil:
		return exitFine
	case errors.Is(err, errProblem):
		return exitProblem
	case ctx.Err() != nil:
		err = errors.New("interrupted; it is safe to run the command again")
	}
	message := text.Line(err.Error(), 2000)
	a.progress("Error: %s", message)
	if a.format == formatJSON {
		_ = a.printJSON(struct {
			Error string `json:"error"`
		}{message})
	}
	return exitCouldNotRun
}

// invocation knows the names under which kubectl runs a plugin, and asks it for completions.
func invocation(program string, args []string) (name string, _ []string) {
	switch base := filepath.Base(program); {
	case strings.HasPrefix(base, "kubectl_complete-"):
		return "kubectl gpuwright", append([]string{cobra.ShellCompRequestCmd}, args...)
	case strings.HasPrefix(base, "kubectl-"):
		return "kubectl gpuwright", args
	}
	return "gpuwright", args
}

// Tree returns the commands for the reference in the docs, and cannot run them.
func Tree() *cobra.Command {
	return (&app{name: v1alpha1.AppName, kubeFlags: genericclioptions.NewConfigFlags(true), format: formatText}).rootCommand()
}

func (a *app) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:           "gpuwright",
		Short:         "Make the NVIDIA GPUs of a Kubernetes cluster usable by pods",
		Long:          "gpuwright makes the NVIDIA GPUs of a Kubernetes cluster usable by pods.\n\nExit codes: 0 fine, 1 a problem was found, 2 could not run.",
		Annotations:   map[string]string{cobra.CommandDisplayNameAnnotation: a.name},
		SilenceErrors: true,
		SilenceUsage:  true,
		PersistentPreRunE: func(*cobra.Command, []string) error {
			// Helm reads the namespace from the flags too. A context's own namespace is for workloads, not for us.
			*a.kubeFlags.Namespace = cmp.Or(*a.kubeFlags.Namespace, v1alpha1.AppName)
			if problems := validation.IsDNS1123Label(a.namespace()); len(problems) > 0 {
				return fmt.Errorf("%q is not a namespace: %s", a.namespace(), strings.Join(problems, "; "))
			}
			return nil
		},
	}
	a.kubeFlags.AddFlags(root.PersistentFlags())
	root.PersistentFlags().Lookup("namespace").Usage = `gpuwright's namespace (default "gpuwright")`
	root.SetFlagErrorFunc(func(cmd *cobra.Command, err error) error {
		return fmt.Errorf("%w; see `%s --help`", err, cmd.CommandPath())
	})
	root.AddCommand(a.installCommand(), a.uninstallCommand(), a.statusCommand(), a.doctorCommand(), a.previewCommand(), a.testCommand(), a.inspectCommand(), a.reportCommand(),
		a.topCommand(), a.gpuCommand(), a.maintenanceCommand(), a.manifestsCommand(), a.imageCommand(), a.mirrorCommand(), a.migrateCommand(), a.takeoverCommand(), a.handbackCommand(), a.versionCommand())
	a.finishSubcommands(root)
	return root
}

// finishSubcommands gives -o to each command that does something, and has one that only groups others print its help.
func (a *app) finishSubcommands(parent *cobra.Command) {
	for _, cmd := range parent.Commands() {
		if cmd.Runnable() {
			a.addOutputFlag(cmd)
		} else {
			cmd.Args, cmd.RunE = cobra.NoArgs, func(cmd *cobra.Command, _ []string) error { return cmd.Help() }
		}
		a.finishSubcommands(cmd)
	}
}

func (a *app) namespace() string { return *a.kubeFlags.Namespace }

func (a *app) connect(ctx context.Context) (*connect.Cluster, error) {
	return connect.Connect(ctx, a.kubeFlags, a.namespace())
}

// command words one of our commands for the user to type next.
func (a *app) command(name string) string {
	command := a.name + " " + name
	if a.namespace() != v1alpha1.AppName {
		command += " -n " + a.namespace()
	}
	return command
}
