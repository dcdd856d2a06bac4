package commands

import (
	"errors"
	"io"

	"github.com/spf13/cobra"

	"github.com/gpuwright/gpuwright/internal/cli/embedded"
	"github.com/gpuwright/gpuwright/internal/cli/install"
)

// chartFlags are shared by the commands that render the chart.
type chartFlags struct {
	registry, mirror string
	preloaded        bool
	sources          install.Sources
}

func (f *chartFlags) add(cmd *cobra.Command, registryUsage string) {
	cmd.Flags().StringVar(&f.registry, "registry", "", registryUsage)
	cmd.Flags().StringVar(&f.mirror, "mirror", "", "a registry that nodes pull every image from, drivers too")
	cmd.Flags().BoolVar(&f.preloaded, "preloaded", false, "the nodes have imported the image, and never pull it")
	cmd.Flags().StringArrayVarP(&f.sources.Files, "values", "f", nil, "a file of chart values, or - for standard input")
	cmd.Flags().StringArrayVar(&f.sources.Set, "set", nil, "a chart value, as key=value")
	cmd.Flags().StringArrayVar(&f.sources.SetString, "set-string", nil, "a chart value that stays text, as key=value")
}

func (f *chartFlags) request(stdin io.Reader) (*install.Request, error) {
	if f.registry != "" && (f.mirror != "" || f.preloaded) {
		return nil, errors.New("--registry, --mirror and --preloaded each say where nodes get the image: leave out --registry")
	}
	values, err := f.sources.Read(stdin)
	if err != nil {
		return nil, err
	}
	carried, err := embedded.Carried()
	if err != nil && !errors.Is(err, embedded.ErrNotCarried) {
		return nil, err
	}
	request := &install.Request{Values: values, Registry: f.registry, Mirror: f.mirror, Preloaded: f.preloaded, Carried: carried}
	return request, request.Check()
}
