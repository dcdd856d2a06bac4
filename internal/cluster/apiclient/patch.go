package apiclient

import (
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// LockedMergeFrom fails on an object that has changed since it was read. A merge patch replaces lists whole.
func LockedMergeFrom(original client.Object) client.Patch {
	return client.MergeFromWithOptions(original, client.MergeFromWithOptimisticLock{})
}

// IgnoreAbsent is nil for an error that says that an object, or its whole kind, is not there.
func IgnoreAbsent(err error) error {
	if meta.IsNoMatchError(err) {
		return nil
	}
	return client.IgnoreNotFound(err)
}
