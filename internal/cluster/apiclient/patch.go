package apiclient

import (
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// LockedMergeFrom fails on an object that has changed since it was read. A merge patch replaces lists whole.
func LockedMergeFrom(original client.Object) client.Patch {
	return client.MergeFromWithOptions(original, client.MergeFromWithOptimisticLock{})
}
