// Package openshift knows the APIs that only OpenShift has.
package openshift

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuwright/gpuwright/internal/cluster/apiclient"
)

// toolkitTTL is how long OpenShift's answers are used. They matter only to a node that is about to build.
const toolkitTTL = 10 * time.Second

// Toolkits is what an OpenShift cluster has for building drivers.
type Toolkits struct {
	// Images are the Driver Toolkit's, by OS release.
	Images map[string]string
	Proxy  []corev1.EnvVar
	HasCA  bool
}

// ToolkitSource remembers them for a while.
type ToolkitSource struct {
	mu     sync.Mutex
	latest Toolkits
	read   time.Time
}

// Get fails only if they have never been read.
func (s *ToolkitSource) Get(ctx context.Context, reader client.Reader) (Toolkits, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if time.Since(s.read) < toolkitTTL {
		return s.latest, nil
	}
	found, err := readToolkits(ctx, reader)
	// Image streams come from an API server of their own, which is away during each upgrade.
	if err != nil && s.read.IsZero() {
		return Toolkits{}, fmt.Errorf("reading OpenShift's Driver Toolkit and proxy: %w", err)
	}
	if s.read = time.Now(); err == nil {
		s.latest = found
	}
	return s.latest, nil
}

// ToolkitStreamKey names the image stream of the Driver Toolkit.
var ToolkitStreamKey = client.ObjectKey{Namespace: "openshift", Name: "driver-toolkit"}

// toolkitStream is as much of that image stream as we read.
type toolkitStream struct {
	Spec struct {
		Tags []struct {
			Name string                 `json:"name"`
			From corev1.ObjectReference `json:"from"`
		} `json:"tags"`
	} `json:"spec"`
}

// images returns the Driver Toolkit's images by OS release.
func (s *toolkitStream) images() map[string]string {
	images := map[string]string{}
	for _, tag := range s.Spec.Tags {
		if tag.From.Kind == "DockerImage" {
			images[tag.Name] = tag.From.Name
		}
	}
	return images
}

func readToolkits(ctx context.Context, reader client.Reader) (Toolkits, error) {
	var stream toolkitStream
	type settings struct {
		HTTP      string                      `json:"httpProxy"`
		HTTPS     string                      `json:"httpsProxy"`
		NoProxy   string                      `json:"noProxy"`
		TrustedCA corev1.LocalObjectReference `json:"trustedCA"`
	}
	var proxy struct {
		Spec   settings `json:"spec"`
		Status settings `json:"status"`
	}
	err := errors.Join(
		readInto(ctx, reader, imageStream.APIVersion, imageStream.Kind, ToolkitStreamKey, &stream),
		readInto(ctx, reader, "config.openshift.io/v1", "Proxy", client.ObjectKey{Name: "cluster"}, &proxy))

	inForce := cmp.Or(proxy.Status, proxy.Spec)
	found := Toolkits{Images: stream.images(), HasCA: proxy.Spec.TrustedCA.Name != "", Proxy: []corev1.EnvVar{
		{Name: "HTTP_PROXY", Value: inForce.HTTP}, {Name: "HTTPS_PROXY", Value: inForce.HTTPS}, {Name: "NO_PROXY", Value: inForce.NoProxy},
	}}
	return found, err
}

// readInto leaves into as it is if there is no such object.
func readInto(ctx context.Context, reader client.Reader, apiVersion, kind string, key client.ObjectKey, into any) error {
	object := &unstructured.Unstructured{}
	object.SetAPIVersion(apiVersion)
	object.SetKind(kind)
	if err := reader.Get(ctx, key, object); err != nil {
		return apiclient.IgnoreAbsent(err)
	}
	return runtime.DefaultUnstructuredConverter.FromUnstructured(object.Object, into)
}
