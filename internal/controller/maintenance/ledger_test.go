package maintenance

import (
	"context"
	"errors"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
)

// oneGPUNode is an API server with one GPUNode, that counts how often it is asked.
type oneGPUNode struct {
	client.Reader
	generation int64
	asked      int
}

func (o *oneGPUNode) List(_ context.Context, list client.ObjectList, _ ...client.ListOption) error {
	o.asked++
	list.(*metav1.PartialObjectMetadataList).Items = []metav1.PartialObjectMetadata{{ObjectMeta: gpuNodeAt(o.generation).ObjectMeta}}
	return nil
}

func gpuNodeAt(generation int64) *v1alpha1.GPUNode {
	return &v1alpha1.GPUNode{ObjectMeta: metav1.ObjectMeta{UID: "a", Generation: generation}}
}

func TestNoGrantIsGivenFromACacheThatMayLackOne(t *testing.T) {
	var grants ledger
	live := &oneGPUNode{}
	for _, step := range []struct {
		what         string
		before       func()
		live, cached int64
		agrees       bool
		asked        int
	}{
		{"an earlier controller's grant", func() {}, 2, 1, false, 1},
		{"the cache has it", func() {}, 2, 2, true, 0},
		{"our own grant", func() { grants.note(gpuNodeAt(3), nil) }, 3, 2, false, 1},
		{"the cache has that", func() {}, 3, 3, true, 0},
		{"a grant whose answer was lost", func() { grants.note(gpuNodeAt(3), errors.New("timeout")) }, 4, 3, false, 1},
	} {
		step.before()
		live.generation, live.asked = step.live, 0
		if agrees, err := grants.agrees(t.Context(), live, []*v1alpha1.GPUNode{gpuNodeAt(step.cached)}); err != nil || agrees != step.agrees || live.asked != step.asked {
			t.Errorf("%s: agrees is %t after %d lists (%v)", step.what, agrees, live.asked, err)
		}
	}
}
