// Package addons has the objects that distributions add to a cluster.
package addons

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"github.com/gpuwright/gpuwright/lab/internal/wait"
)

const (
	// ownerLabel tells the lab's objects from a user's of the same name, which it neither replaces nor removes.
	ownerLabel = "lab.test/addon"
	timeout    = time.Minute
)

// manifests has a file for each add-on, with objects in the order of their creation.
//
//go:embed manifests
var manifests embed.FS

// checks hold when an add-on has taken effect, for those that do so later than their objects exist.
var checks = map[string]func(context.Context, rest.Interface) error{"openshift": refusesHostPods}

// Install creates those objects of an add-on that do not exist, and waits until they take effect.
func Install(ctx context.Context, client rest.Interface, name string) error {
	objects, err := read(name)
	if err != nil {
		return err
	}
	for _, object := range objects {
		object.SetLabels(map[string]string{ownerLabel: name})
		body, err := object.MarshalJSON()
		if err != nil {
			return err
		}
		err = wait.Until(ctx, timeout, func(ctx context.Context) error {
			switch err := client.Post().AbsPath(collection(object)).Body(body).Do(ctx).Error(); {
			case err == nil || apierrors.IsAlreadyExists(err):
				return nil
			case apierrors.IsNotFound(err): // Its definition is not served yet.
				return err
			default:
				return wait.Abort(err)
			}
		})
		if err != nil {
			return fmt.Errorf("create %s %s: %w", object.GetKind(), object.GetName(), err)
		}
	}
	if check := checks[name]; check != nil {
		return wait.Until(ctx, timeout, func(ctx context.Context) error { return check(ctx, client) })
	}
	return nil
}

// Remove deletes what Install created, and waits until it is gone.
func Remove(ctx context.Context, client rest.Interface, name string) error {
	objects, err := read(name)
	if err != nil {
		return err
	}
	for _, object := range slices.Backward(objects) {
		if object.GetKind() == "Namespace" {
			continue // It may hold a user's objects by now.
		}
		err := wait.Until(ctx, timeout, func(ctx context.Context) error {
			body, err := client.Delete().AbsPath(collection(object)).Param("labelSelector", ownerLabel+"="+name).DoRaw(ctx)
			if apierrors.IsNotFound(err) {
				return nil
			}
			var deleted struct{ Items []any }
			if err := errors.Join(err, yaml.Unmarshal(body, &deleted)); err != nil || len(deleted.Items) == 0 {
				return err
			}
			return errors.New("it is still being deleted")
		})
		if err != nil {
			return fmt.Errorf("delete %s %s: %w", object.GetKind(), object.GetName(), err)
		}
	}
	return nil
}

func read(name string) ([]*unstructured.Unstructured, error) {
	text, err := manifests.ReadFile("manifests/" + name + ".yaml")
	if err != nil {
		return nil, err
	}
	var objects []*unstructured.Unstructured
	for document := range strings.SplitSeq(string(text), "\n---\n") {
		object := new(unstructured.Unstructured)
		if err := yaml.UnmarshalStrict([]byte(document), object); err != nil {
			return nil, fmt.Errorf("add-on %s: %w", name, err)
		}
		objects = append(objects, object)
	}
	return objects, nil
}

var irregularPlurals = map[string]string{
	"Proxy":                      "proxies",
	"RuntimeClass":               "runtimeclasses",
	"SecurityContextConstraints": "securitycontextconstraints",
	"ValidatingAdmissionPolicy":  "validatingadmissionpolicies",
}

func collection(object *unstructured.Unstructured) string {
	plural, irregular := irregularPlurals[object.GetKind()]
	if !irregular {
		plural = strings.ToLower(object.GetKind()) + "s"
	}
	if object.GetNamespace() != "" {
		plural = path.Join("namespaces", object.GetNamespace(), plural)
	}
	if object.GetAPIVersion() == "v1" {
		return path.Join("/api/v1", plural)
	}
	return path.Join("/apis", object.GetAPIVersion(), plural)
}

// refusesHostPods tries, without creating it, a pod that needs an SCC, as a controller that has none.
func refusesHostPods(ctx context.Context, client rest.Interface) error {
	const pod = `{"apiVersion": "v1", "kind": "Pod", "metadata": {"generateName": "scc-"},
		"spec": {"hostPID": true, "containers": [{"name": "c", "image": "none"}]}}`
	err := client.Post().AbsPath("/api/v1/namespaces/kube-system/pods").Param("dryRun", "All").
		SetHeader("Impersonate-User", "system:serviceaccount:kube-system:daemon-set-controller").Body([]byte(pod)).Do(ctx).Error()
	switch {
	case err == nil:
		return errors.New("the API server does not enforce security context constraints yet")
	case strings.Contains(err.Error(), "security context constraint"):
		return nil
	default:
		return err
	}
}
