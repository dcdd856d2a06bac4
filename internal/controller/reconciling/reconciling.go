// Package reconciling has what the reconcilers share of controller-runtime's plumbing.
package reconciling

import (
	"context"

	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/handler"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
)

// AsOne makes the same request of every event, for a reconciler that looks at everything at once.
func AsOne() handler.EventHandler {
	return handler.EnqueueRequestsFromMapFunc(func(context.Context, client.Object) []ctrl.Request { return []ctrl.Request{{}} })
}

// GPUNodes returns all GPUNodes, in no order. They share their fields with the cache, and must not be changed.
func GPUNodes(ctx context.Context, reader client.Reader) ([]*v1alpha1.GPUNode, error) {
	var list v1alpha1.GPUNodeList
	err := reader.List(ctx, &list, client.UnsafeDisableDeepCopy)
	gpuNodes := make([]*v1alpha1.GPUNode, len(list.Items))
	for i := range list.Items {
		gpuNodes[i] = &list.Items[i]
	}
	return gpuNodes, err
}
