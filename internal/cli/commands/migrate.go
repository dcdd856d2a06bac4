package commands

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/yaml"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/base/text"
	"github.com/gpuwright/gpuwright/internal/cli/nvidiaconfig"
	"github.com/gpuwright/gpuwright/internal/cli/userfile"
)

func (a *app) migrateCommand() *cobra.Command {
	var valuesOnly bool
	cmd := &cobra.Command{
		Use:   "migrate [FILE...]",
		Short: "Turn the settings of NVIDIA's operator into policies and chart values",
		Long: `Turn the settings of NVIDIA's operator into policies and chart values. It changes nothing.

A FILE holds Helm values of the operator, the device plugin or the DRA driver, bare or as a deployment tool wraps them, or a
ClusterPolicy, NVIDIADrivers, or device-plugin or mig-parted configs; - is standard input. With no file it reads the cluster.
The policies go to standard output, and an account of every setting to standard error.
The exit code is 1 if a setting is not supported or not known.`,
		Example: fmt.Sprintf("  %[1]s migrate values.yaml > policies.yaml\n  %[1]s migrate values.yaml --values-only > gpuwright-values.yaml", a.name),
		RunE: func(cmd *cobra.Command, names []string) error {
			files, err := a.nvidiaFiles(cmd.Context(), names)
			if err != nil {
				return err
			}
			result, err := nvidiaconfig.Convert(files)
			if err != nil {
				return err
			}
			var account page
			describeSettings(&account, result)
			_, _ = io.WriteString(a.stderr, account.String())
			return problemIf(result.Count(nvidiaconfig.NotSupported, nvidiaconfig.Unknown) > 0, a.printMigration(result, valuesOnly))
		},
	}
	cmd.Flags().BoolVar(&valuesOnly, "values-only", false, "print the chart values instead of the policies, as install -f takes them")
	return cmd
}

func (a *app) nvidiaFiles(ctx context.Context, names []string) (files []nvidiaconfig.File, err error) {
	if len(names) == 0 {
		cluster, err := a.connect(ctx)
		if err != nil {
			return nil, fmt.Errorf("%w; or name NVIDIA's files", err)
		}
		return nvidiaconfig.FromCluster(ctx, cluster)
	}
	for _, name := range names {
		content, err := userfile.Read(name, a.stdin)
		if err != nil {
			return nil, fmt.Errorf("cannot read %s: %w", name, err)
		}
		files = append(files, nvidiaconfig.File{Name: name, Content: content})
	}
	return files, nil
}

// migration is a List that kubectl takes as it is.
type migration struct {
	metav1.TypeMeta `json:",inline"`
	Items           []v1alpha1.GPUPolicy   `json:"items"`
	Values          nvidiaconfig.Values    `json:"values"`
	Settings        []nvidiaconfig.Setting `json:"settings"`
}

func (a *app) printMigration(result *nvidiaconfig.Result, valuesOnly bool) error {
	switch {
	case a.format == formatJSON && valuesOnly:
		return a.printJSON(result.Values)
	case a.format == formatJSON:
		return a.printJSON(migration{metav1.TypeMeta{APIVersion: "v1", Kind: "List"}, result.Policies, result.Values, result.Settings})
	}
	values, err := yaml.Marshal(result.Values)
	if err != nil {
		return err
	}
	if valuesOnly {
		_, err = a.stdout.Write(values)
		return err
	}
	var out strings.Builder
	if string(values) != "{}\n" {
		out.WriteString("# Chart values, which --values-only prints as a file for `gpuwright install -f`:\n")
		for line := range strings.Lines(string(values)) {
			out.WriteString("#   " + line)
		}
	}
	for _, policy := range result.Policies {
		document, err := yaml.Marshal(policy)
		if err != nil {
			return err
		}
		out.WriteString("---\n" + string(document))
	}
	_, err = io.WriteString(a.stdout, out.String())
	return err
}

// outcomeTitles begins with what blocks a migration.
var outcomeTitles = []struct {
	outcome nvidiaconfig.Outcome
	title   string
}{
	{nvidiaconfig.NotSupported, "not supported"}, {nvidiaconfig.Unknown, "unknown"}, {nvidiaconfig.CarriedOver, "carried over"}, {nvidiaconfig.NoLongerNeeded, "no longer needed"},
}

// describeSettings gives each setting a line of its own, so that grep finds what has become of it.
func describeSettings(p *page, result *nvidiaconfig.Result) {
	several := slices.ContainsFunc(result.Settings, func(setting nvidiaconfig.Setting) bool { return setting.Source != result.Settings[0].Source })
	var counts []string
	for _, kind := range outcomeTitles {
		source := ""
		for _, setting := range result.Settings {
			if setting.Outcome != kind.outcome {
				continue
			}
			if several && setting.Source != source {
				source = setting.Source
				p.line("In %s", source)
			}
			p.line("%-16s  %s: %s", kind.title, setting.Path, setting.Detail)
		}
		counts = append(counts, fmt.Sprint(result.Count(kind.outcome), " ", kind.title))
	}
	p.line("%s: %s.", text.Count(len(result.Settings), "setting"), strings.Join(counts, ", "))
}
