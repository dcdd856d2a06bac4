package classes

import (
	"context"

	nodev1 "k8s.io/api/node/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
)

// RuntimeClass returns the class, whoever made it, or nil.
func RuntimeClass(ctx context.Context, reader client.Reader) (*nodev1.RuntimeClass, error) {
	class := &nodev1.RuntimeClass{}
	if err := reader.Get(ctx, client.ObjectKey{Name: v1alpha1.RuntimeClassName}, class); err != nil {
		return nil, client.IgnoreNotFound(err)
	}
	return class, nil
}
