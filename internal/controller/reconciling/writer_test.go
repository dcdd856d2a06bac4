package reconciling

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/client/fake"

	"github.com/gpuwright/gpuwright/internal/cluster/apiclient"
)

func TestACachedObjectIsBehindAfterAPatch(t *testing.T) {
	cached := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "a", UID: "1"}, Spec: corev1.NodeSpec{ProviderID: "kept"}}
	writer := &Writer{Client: fake.NewClientBuilder().Build()}
	if err := writer.Client.Create(t.Context(), cached); err != nil {
		t.Fatal(err)
	}
	wanted := cached.DeepCopy()
	wanted.Labels = map[string]string{"new": "label"}
	if err := writer.Patch(t.Context(), wanted, apiclient.LockedMergeFrom(cached)); err != nil {
		t.Fatal(err)
	}

	stored := &corev1.Node{}
	if err := writer.Client.Get(t.Context(), client.ObjectKeyFromObject(cached), stored); err != nil || stored.Labels["new"] != "label" || stored.Spec.ProviderID != "kept" {
		t.Errorf("stored is %+v (%v)", stored, err)
	}
	if wanted.ResourceVersion != stored.ResourceVersion {
		t.Errorf("the patched object has version %s, and the stored one %s", wanted.ResourceVersion, stored.ResourceVersion)
	}
	if !writer.Behind(cached) || writer.Behind(stored) {
		t.Error("only the object from before the write should be behind")
	}
	if err := writer.Patch(t.Context(), wanted, apiclient.LockedMergeFrom(cached)); !apierrors.IsConflict(err) {
		t.Errorf("a patch from the old object gives %v", err)
	}
}
