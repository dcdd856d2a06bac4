// Package crds checks that the cluster's CRDs fit a release.
package crds

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/version"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/model/findings"
)

// OfCRDs compares the CRDs with a release. They are usable unless one is missing or older, since a later one only adds fields.
// A CRD that cannot be read, or that names no release, is taken to fit.
func OfCRDs(ctx context.Context, reader client.Reader, release string) (finding *v1alpha1.Finding, usable bool) {
	for _, name := range v1alpha1.CRDNames {
		crd := &metav1.PartialObjectMetadata{}
		crd.SetGroupVersionKind(schema.GroupVersionKind{Group: "apiextensions.k8s.io", Version: "v1", Kind: "CustomResourceDefinition"})
		if err := reader.Get(ctx, client.ObjectKey{Name: name}, crd); apierrors.IsNotFound(err) {
			return findings.New(v1alpha1.ReasonInstallationIncomplete, "The CRD %s is missing", name), false
		}
		if theirs := crd.Annotations[v1alpha1.AnnotationVersion]; theirs != "" && theirs != release {
			finding = findings.New(v1alpha1.ReasonCRDVersionMismatch, "The CRD %s is of gpuwright %s, and the pods are of %s", name, theirs, release)
			if older(theirs, release) {
				return finding, false
			}
		}
	}
	return finding, true
}

func older(a, b string) bool {
	first, errFirst := version.ParseSemantic(a)
	second, errSecond := version.ParseSemantic(b)
	return errFirst == nil && errSecond == nil && first.LessThan(second)
}
