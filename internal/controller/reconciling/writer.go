package reconciling

import (
	"context"
	"errors"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// cacheLag is how long a cache is given to hear of a write. After etcd has been restored it never does,
// and controller-runtime's own read-your-writes client would then wait for good.
const cacheLag = 10 * time.Second

// Writer patches objects, and knows when a cache has yet to hear of that.
type Writer struct {
	Client client.Client

	latest sync.Map // a write for each UID
}

type write struct {
	version string
	at      time.Time
}

// Patch is for the object itself.
func (w *Writer) Patch(ctx context.Context, object client.Object, patch client.Patch) error {
	return w.note(object, w.Client.Patch(ctx, object, patch))
}

// PatchStatus is for its status.
func (w *Writer) PatchStatus(ctx context.Context, object client.Object, patch client.Patch) error {
	return w.note(object, w.Client.Status().Patch(ctx, object, patch))
}

// SendStatus is PatchStatus for a caller that is done with the object, which stays as it is. The answer has only metadata, and so costs little to decode.
func (w *Writer) SendStatus(ctx context.Context, object client.Object, patch client.Patch) error {
	data, dataErr := patch.Data(object)
	kind, kindErr := w.Client.GroupVersionKindFor(object)
	if err := errors.Join(dataErr, kindErr); err != nil {
		return err
	}
	answer := &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Name: object.GetName()}}
	answer.SetGroupVersionKind(kind)
	return w.PatchStatus(ctx, answer, client.RawPatch(patch.Type(), data))
}

func (w *Writer) note(written client.Object, err error) error {
	if err == nil {
		w.latest.Store(written.GetUID(), write{written.GetResourceVersion(), time.Now()})
	}
	return err
}

// Behind reports whether an object is older than our last write to it. To act on it would only repeat that write, and fail.
func (w *Writer) Behind(object client.Object) bool {
	stored, _ := w.latest.Load(object.GetUID())
	if last, written := stored.(write); written && time.Since(last.at) < cacheLag {
		if order, err := resourceversion.CompareResourceVersion(object.GetResourceVersion(), last.version); err == nil && order < 0 {
			return true
		}
	}
	w.latest.Delete(object.GetUID())
	return false
}
