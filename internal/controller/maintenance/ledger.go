package maintenance

import (
	"context"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
)

const pageSize = 500

// ledger tells whether the cache has every grant that has been given. If it lacked one, the budget would be spent twice.
type ledger struct {
	// generations has the least that each GPUNode's must be. It is nil until the API server has been asked, as there was a controller before us.
	generations map[types.UID]int64
}

// note takes the outcome of a patch. One that has failed, with no word from the API server, may still have been made.
func (l *ledger) note(gpuNode *v1alpha1.GPUNode, err error) {
	if err != nil && !apierrors.IsConflict(err) {
		l.generations = nil
	} else if l.generations != nil {
		l.generations[gpuNode.UID] = gpuNode.Generation
	}
}

// agrees asks the API server only where there is doubt.
func (l *ledger) agrees(ctx context.Context, live client.Reader, cached []*v1alpha1.GPUNode) (bool, error) {
	if l.generations != nil && l.reachedBy(cached) {
		return true, nil
	}
	generations := map[types.UID]int64{}
	for next := ""; ; {
		var page metav1.PartialObjectMetadataList
		page.SetGroupVersionKind(v1alpha1.GroupVersion.WithKind("GPUNodeList"))
		if err := live.List(ctx, &page, client.Limit(pageSize), client.Continue(next)); err != nil {
			return false, err
		}
		for i := range page.Items {
			generations[page.Items[i].UID] = page.Items[i].Generation
		}
		if next = page.Continue; next == "" {
			l.generations = generations
			return l.reachedBy(cached), nil
		}
	}
}

func (l *ledger) reachedBy(cached []*v1alpha1.GPUNode) bool {
	reached := 0
	for i := range cached {
		if least, known := l.generations[cached[i].UID]; known && cached[i].Generation >= least {
			reached++
		}
	}
	return reached == len(l.generations)
}
