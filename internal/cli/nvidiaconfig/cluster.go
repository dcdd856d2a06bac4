package nvidiaconfig

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// configMapFields are where NVIDIA's objects name a ConfigMap whose content becomes part of a policy.
var configMapFields = [][]string{
	{"spec", "devicePlugin", "config", "name"},
	{"spec", "migManager", "config", "name"},
	{"spec", "driver", "kernelModuleConfig", "name"},
	{"spec", "kernelModuleConfig", "name"},
}

// FromCluster returns the objects of NVIDIA's operator, and the ConfigMaps that they name. It reads no Secret.
func FromCluster(ctx context.Context, cluster client.Reader) ([]File, error) {
	policies, err1 := listAll(ctx, cluster, "nvidia.com/v1", "ClusterPolicy")
	stacks, err2 := listAll(ctx, cluster, "nvidia.com/v1alpha1", "GPUCluster")
	drivers, err3 := listAll(ctx, cluster, "nvidia.com/v1alpha1", "NVIDIADriver")
	if err := errors.Join(err1, err2, err3); err != nil {
		return nil, err
	}
	// The operator obeys the oldest, and ignores the rest.
	objects := slices.Concat(policies, stacks)
	slices.SortStableFunc(objects, func(a, b unstructured.Unstructured) int {
		return a.GetCreationTimestamp().Compare(b.GetCreationTimestamp().Time)
	})
	if objects = slices.Concat(objects[:min(1, len(objects))], drivers); len(objects) == 0 {
		return nil, errors.New("the cluster has no ClusterPolicy or NVIDIADriver: name NVIDIA's files, or for a device plugin that runs alone, its ConfigMap")
	}
	namespace, _, _ := unstructured.NestedString(objects[0].Object, "status", "namespace")

	var names []string
	for _, object := range objects {
		for _, field := range configMapFields {
			if name, _, _ := unstructured.NestedString(object.Object, field...); name != "" && !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
	}
	for _, name := range names {
		found, err := listAll(ctx, cluster, "v1", "ConfigMap", client.InNamespace(namespace), client.MatchingFields{"metadata.name": name})
		if err != nil {
			return nil, err
		}
		if len(found) > 1 {
			return nil, fmt.Errorf("several namespaces have a ConfigMap %s, and the operator's status does not say which is its own: export the objects, and name the files", name)
		}
		objects = append(objects, found...)
	}

	files := make([]File, len(objects))
	for i, object := range objects {
		content, err := object.MarshalJSON()
		if err != nil {
			return nil, err
		}
		files[i] = File{"cluster", content}
	}
	return files, nil
}

// listAll takes a kind that the cluster does not have for one with no objects.
func listAll(ctx context.Context, cluster client.Reader, apiVersion, kind string, options ...client.ListOption) ([]unstructured.Unstructured, error) {
	var found unstructured.UnstructuredList
	found.SetAPIVersion(apiVersion)
	found.SetKind(kind + "List")
	if err := cluster.List(ctx, &found, options...); err != nil && !meta.IsNoMatchError(err) {
		return nil, fmt.Errorf("cannot list the objects of kind %s: %w", kind, err)
	}
	return found.Items, nil
}
