package install

import (
	"context"
	"errors"
	"io"
	"strings"

	"helm.sh/helm/v4/pkg/action"
	"helm.sh/helm/v4/pkg/chart/common"
	release "helm.sh/helm/v4/pkg/release/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	yamlstream "k8s.io/apimachinery/pkg/util/yaml"
	"sigs.k8s.io/yaml"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/cli/connect"
)

// AnyRegistry stands in where the chart is rendered only to be looked at.
var AnyRegistry = Values{"registry": "registry.example.com"}

func render(ctx context.Context, namespace string, values Values) (*release.Release, error) {
	loaded, err := loadChart()
	if err != nil {
		return nil, err
	}
	dryRun := action.NewInstall(quietHelm())
	dryRun.ReleaseName, dryRun.Namespace, dryRun.DryRunStrategy = releaseName, namespace, action.DryRunClient
	if dryRun.KubeVersion, err = common.ParseKubeVersion(connect.OldestVersion.String() + ".0"); err != nil {
		return nil, err
	}
	result, err := dryRun.RunWithContext(ctx, loaded, values)
	if rendered, ok := result.(*release.Release); ok || err != nil {
		return rendered, err
	}
	return nil, errors.New("the chart rendered as a release of an unknown kind")
}

// Manifests renders the chart without a cluster, and without its hook. It includes the namespace only if that
// is our own default, since applying it would relax PodSecurity for whatever else lives there.
func Manifests(ctx context.Context, namespace string, values Values) (string, error) {
	rendered, err := render(ctx, namespace, values)
	if err != nil {
		return "", err
	}
	if namespace != v1alpha1.AppName {
		return rendered.Manifest, nil
	}
	own := Namespace(namespace)
	header, err := yaml.Marshal(metav1.PartialObjectMetadata{TypeMeta: own.TypeMeta, ObjectMeta: own.ObjectMeta})
	return "---\n" + string(header) + rendered.Manifest, err
}

// Objects returns what the chart installs with these values.
func Objects(ctx context.Context, namespace string, values Values) ([]*unstructured.Unstructured, error) {
	rendered, err := render(ctx, namespace, values)
	if err != nil {
		return nil, err
	}
	return Split(rendered.Manifest)
}

// objectsAndHooks includes what a failed `helm uninstall` leaves, and the disruption budget of a second controller.
func objectsAndHooks(ctx context.Context, namespace string) ([]*unstructured.Unstructured, error) {
	rendered, err := render(ctx, namespace, Values{"registry": AnyRegistry["registry"], "controller": map[string]any{"replicas": 2}})
	if err != nil {
		return nil, err
	}
	manifests := rendered.Manifest
	for _, hook := range rendered.Hooks {
		manifests += "\n---\n" + hook.Manifest
	}
	return Split(manifests)
}

// Split parses YAML documents.
func Split(manifests string) (objects []*unstructured.Unstructured, err error) {
	for documents := yamlstream.NewYAMLToJSONDecoder(strings.NewReader(manifests)); ; {
		var object *unstructured.Unstructured
		if err := documents.Decode(&object); errors.Is(err, io.EOF) {
			return objects, nil
		} else if err != nil {
			return nil, err
		}
		if object != nil {
			objects = append(objects, object)
		}
	}
}
