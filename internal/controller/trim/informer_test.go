package trim

import (
	"context"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"
)

func TestAListIsWholeOrFails(t *testing.T) {
	var failure error
	list := inPages(&cache.ListWatch{ListWithContextFunc: func(_ context.Context, options metav1.ListOptions) (runtime.Object, error) {
		page := &corev1.NodeList{Items: make([]corev1.Node, options.Limit)}
		page.Items[0].Status.Images = make([]corev1.ContainerImage, 50)
		if options.Continue != "" {
			return page, failure
		}
		page.Continue = "more"
		return page, nil
	}})
	whole, err := list(t.Context(), metav1.ListOptions{})
	if nodes, _ := whole.(*corev1.NodeList); err != nil || len(nodes.Items) != 2*pageSize || nodes.Continue != "" || nodes.Items[0].Status.Images != nil {
		t.Errorf("got %d items and %v", len(nodes.Items), err)
	}
	failure = apierrors.NewResourceExpired("too old")
	if _, err := list(t.Context(), metav1.ListOptions{}); !apierrors.IsResourceExpired(err) {
		t.Errorf("an expired list gives %v", err)
	}
}
