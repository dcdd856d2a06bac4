// Package install renders the embedded chart and installs it as an ordinary Helm release.
package install

import (
	"context"
	"fmt"
	"io/fs"
	"log/slog"
	"strings"

	"helm.sh/helm/v4/pkg/action"
	"helm.sh/helm/v4/pkg/chart/common"
	"helm.sh/helm/v4/pkg/chart/common/util"
	"helm.sh/helm/v4/pkg/chart/loader/archive"
	chart "helm.sh/helm/v4/pkg/chart/v2"
	"helm.sh/helm/v4/pkg/chart/v2/loader"
	"helm.sh/helm/v4/pkg/release"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/version"
	"sigs.k8s.io/yaml"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/charts"
	"github.com/gpuwright/gpuwright/internal/text"
)

const releaseName = v1alpha1.AppName

var oldestKubernetes = version.MajorMinor(1, 30)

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
	return loader.LoadFiles(files)
}

// withDefaults fills in the chart's defaults and checks the result against the chart's schema.
func withDefaults(values Values) (Values, error) {
	loaded, err := loadChart()
	if err != nil {
		return nil, err
	}
	complete, err := util.CoalesceValues(loaded, values)
	if err != nil {
		return nil, err
	}
	if err := util.ValidateAgainstSingleSchema(complete, loaded.Schema); err != nil {
		problems := strings.ReplaceAll(strings.TrimPrefix(strings.TrimSpace(err.Error()), "- "), "\n- ", "; ")
		problems = strings.ReplaceAll(problems, "at '': ", "")
		return nil, fmt.Errorf("the chart values are wrong: %s. docs/configuration.md lists the values; quote a number or boolean that is meant as text, or use --set-string",
			text.Line(problems, 1000))
	}
	return complete, nil
}

func quietHelm() *action.Configuration {
	return action.NewConfiguration(action.ConfigurationSetLogger(slog.DiscardHandler))
}

// namespaceFor returns the namespace as we create it: open to the agent under PodSecurity.
func namespaceFor(name string) *corev1.Namespace {
	return &corev1.Namespace{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Namespace"},
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{
			v1alpha1.LabelName:                   v1alpha1.AppName,
			"pod-security.kubernetes.io/enforce": "privileged",
			"pod-security.kubernetes.io/audit":   "privileged",
			"pod-security.kubernetes.io/warn":    "privileged",
		}},
	}
}

// Manifests renders the chart without a cluster. It includes the namespace only if that is our own default,
// since applying it would relax PodSecurity for whatever else lives there.
func Manifests(ctx context.Context, namespace string, values Values) (string, error) {
	loaded, err := loadChart()
	if err != nil {
		return "", err
	}
	render := action.NewInstall(quietHelm())
	render.ReleaseName, render.Namespace, render.DryRunStrategy = releaseName, namespace, action.DryRunClient
	if render.KubeVersion, err = common.ParseKubeVersion(oldestKubernetes.String() + ".0"); err != nil {
		return "", err
	}
	rendered, err := render.RunWithContext(ctx, loaded, values)
	if err != nil {
		return "", err
	}
	accessor, err := release.NewAccessor(rendered)
	if err != nil {
		return "", err
	}
	if namespace != v1alpha1.AppName {
		return accessor.Manifest(), nil
	}
	own := namespaceFor(namespace)
	header, err := yaml.Marshal(metav1.PartialObjectMetadata{TypeMeta: own.TypeMeta, ObjectMeta: own.ObjectMeta})
	return "---\n" + string(header) + accessor.Manifest(), err
}
