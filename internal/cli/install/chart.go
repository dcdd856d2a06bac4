// Package install renders the embedded chart and installs it as an ordinary Helm release.
package install

import (
	"fmt"
	"io/fs"
	"log/slog"
	"strings"

	"helm.sh/helm/v4/pkg/action"
	"helm.sh/helm/v4/pkg/chart/common/util"
	"helm.sh/helm/v4/pkg/chart/loader/archive"
	chart "helm.sh/helm/v4/pkg/chart/v2"
	"helm.sh/helm/v4/pkg/chart/v2/loader"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/charts"
	"github.com/gpuwright/gpuwright/internal/base/text"
	"github.com/gpuwright/gpuwright/internal/base/version"
)

const releaseName = v1alpha1.AppName

func loadChart() (*chart.Chart, error) {
	var files []*archive.BufferedFile
	err := fs.WalkDir(charts.Files, releaseName, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := charts.Files.ReadFile(path)
		files = append(files, &archive.BufferedFile{Name: strings.TrimPrefix(path, releaseName+"/"), Data: content})
		return err
	})
	if err != nil {
		return nil, err
	}
	loaded, err := loader.LoadFiles(files)
	if err != nil {
		return nil, err
	}
	// The linker may have set another version than the file's.
	loaded.Metadata.Version, loaded.Metadata.AppVersion = version.Version, version.Version
	return loaded, nil
}

// nvidiaValues are the sections of NVIDIA's chart. Our schema lets them pass, so that templates/nvidia-values.yaml can tell Helm's users the same.
var nvidiaValues = []string{
	"driver", "toolkit", "operator", "devicePlugin", "cdi", "nfd", "gfd", "dcgm", "dcgmExporter", "validator", "hostPaths",
	"psp", "psa", "mig", "migManager", "daemonsets", "platform", "node-feature-discovery", "nodeStatusExporter", "gds", "gdrcopy", "sandboxWorkloads",
	"sandboxDevicePlugin", "kataSandboxDevicePlugin", "vgpuManager", "vgpuDeviceManager", "vfioManager", "kataManager", "ccManager", "clusterPolicy", "gpuCluster", "draDriver", "extraObjects",
}

// withDefaults fills in the chart's defaults and checks the result against the chart's schema.
func withDefaults(values Values) (Values, error) {
	loaded, err := loadChart()
	if err != nil {
		return nil, err
	}
	for _, key := range nvidiaValues {
		if _, given := values[key]; given {
			return nil, fmt.Errorf("the chart values are wrong: %q is for NVIDIA's chart. Run `gpuwright migrate FILE` to turn such values into policies and values for gpuwright (docs/migrating.md)", key)
		}
	}
	complete, err := util.CoalesceValues(loaded, values)
	if err != nil {
		return nil, err
	}
	if err := util.ValidateAgainstSingleSchema(complete, loaded.Schema); err != nil {
		problems := strings.ReplaceAll(strings.TrimPrefix(strings.TrimSpace(err.Error()), "- "), "\n- ", "; ")
		problems = strings.ReplaceAll(problems, "at '': ", "")
		hint := ""
		if strings.Contains(problems, "want string") {
			hint = "; quote a number or boolean that is meant as text, or use --set-string"
		}
		return nil, fmt.Errorf("the chart values are wrong: %s. docs/configuration.md lists the values%s", text.Line(problems, 1000), hint)
	}
	return complete, nil
}

func quietHelm() *action.Configuration {
	return action.NewConfiguration(action.ConfigurationSetLogger(slog.DiscardHandler))
}
