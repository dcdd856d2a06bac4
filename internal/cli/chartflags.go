package cli

import (
	"errors"
	"io"

	"github.com/spf13/cobra"

	"github.com/gpuwright/gpuwright/internal/image"
	"github.com/gpuwright/gpuwright/internal/install"
)

// chartFlags are shared by the commands that render the chart.
type chartFlags struct {
	registry string
	sources  install.Sources
}

func (f *chartFlags) add(cmd *cobra.Command, registryUsage string) {
	cmd.Flags().StringVar(&f.registry, "registry", "", registryUsage)
	cmd.Flags().StringArrayVarP(&f.sources.Files, "values", "f", nil, "a file of chart values, or - for standard input")
	cmd.Flags().StringArrayVar(&f.sources.Set, "set", nil, "a chart value, as key=value")
	cmd.Flags().StringArrayVar(&f.sources.SetString, "set-string", nil, "a chart value that stays text, as key=value")
}

func (f *chartFlags) request(stdin io.Reader) (*install.Request, error) {
	f.sources.Stdin = stdin
	values, err := f.sources.Read()
	if err != nil {
		return nil, err
	}
	carried, err := image.Carried()
	if err != nil && !errors.Is(err, image.ErrNotCarried) {
		return nil, err
	}
	request := &install.Request{Values: values, Registry: f.registry, Carried: carried}
	return request, request.Check()
}

// values returns what would be installed, with any registry if none is named.
func (f *chartFlags) values(stdin io.Reader) (install.Values, error) {
	request, err := f.request(stdin)
	if err != nil {
		return nil, err
	}
	plan, err := request.Plan(install.AnyRegistry)
	if err != nil {
		return nil, err
	}
	return plan.Values, nil
}
