package trim

import (
	"context"
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/tools/cache"
)

const pageSize = 200

// NewInformer returns a stock informer that lists in pages. From an API server that cannot stream a list, as before Kubernetes 1.34,
// it would otherwise hold every whole Node at once, which takes several times the controller's memory limit.
func NewInformer(source cache.ListerWatcher, kind runtime.Object, resync time.Duration, indexers cache.Indexers) cache.SharedIndexInformer {
	plain := cache.ToListerWatcherWithContext(source)
	return cache.NewSharedIndexInformer(&cache.ListWatch{ListWithContextFunc: inPages(plain), WatchFuncWithContext: plain.WatchWithContext}, kind, resync, indexers)
}

func inPages(source cache.ListerWithContext) cache.ListWithContextFunc {
	return func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
		// With a resource version the limit may be ignored. A list that expires midway fails, and is begun again.
		options.ResourceVersion, options.ResourceVersionMatch, options.Limit = "", "", pageSize
		var items []runtime.Object
		for {
			page, err := source.ListWithContext(ctx, options)
			if err != nil {
				return nil, err
			}
			list, err := meta.ListAccessor(page)
			if err := errors.Join(err, meta.EachListItem(page, func(object runtime.Object) error {
				_, err := Transform(object)
				items = append(items, object)
				return err
			})); err != nil {
				return nil, err
			}
			if options.Continue = list.GetContinue(); options.Continue == "" {
				return page, meta.SetList(page, items)
			}
		}
	}
}
