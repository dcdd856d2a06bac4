package install

import (
	"context"
	"fmt"
	"maps"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/cli/connect"
	"github.com/gpuwright/gpuwright/internal/cluster/openshift"
	"github.com/gpuwright/gpuwright/internal/model/overlay"
)

// relaxed lets the agent in under PodSecurity.
var relaxed = map[string]string{"pod-security.kubernetes.io/enforce": "privileged"}

// Namespace returns the namespace as we create it.
func Namespace(name string) *corev1.Namespace {
	namespace := &corev1.Namespace{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Namespace"},
		ObjectMeta: metav1.ObjectMeta{Name: name, Labels: map[string]string{
			v1alpha1.LabelName:                 v1alpha1.AppName,
			"pod-security.kubernetes.io/audit": "privileged",
			"pod-security.kubernetes.io/warn":  "privileged",
		}},
	}
	namespace.Annotations = openshift.NamespaceAnnotations()
	maps.Copy(namespace.Labels, relaxed)
	return namespace
}

// NamespaceChange is what an install has to do to its namespace first.
type NamespaceChange struct {
	cluster *connect.Cluster
	// before is nil if there is no such namespace.
	before, after *corev1.Namespace
}

// PlanNamespace creates a namespace that is missing, and relaxes PodSecurity only on our own unless asked.
func PlanNamespace(ctx context.Context, cluster *connect.Cluster, relax bool) (*NamespaceChange, error) {
	change := &NamespaceChange{cluster: cluster, after: Namespace(cluster.Namespace)}
	err := wait.PollUntilContextTimeout(ctx, time.Second/2, applyTimeout, true, func(ctx context.Context) (bool, error) {
		change.before = &corev1.Namespace{}
		err := cluster.Get(ctx, client.ObjectKey{Name: cluster.Namespace}, change.before)
		if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) { // the checks that follow explain the second
			change.before = nil
			return true, nil
		}
		return change.before.DeletionTimestamp == nil, err
	})
	if wait.Interrupted(err) && ctx.Err() == nil {
		return nil, fmt.Errorf("namespace %s is still being deleted: `kubectl describe namespace %[1]s` says what holds it", cluster.Namespace)
	}
	if err != nil || change.before == nil {
		return change, err
	}
	change.after = change.before.DeepCopy()
	if v1alpha1.IsOurs(change.before) {
		maps.Copy(change.after.Labels, relaxed)
	} else if relax {
		overlay.Lay(&change.after.ObjectMeta, relaxed)
	}
	return change, nil
}

// Needed reports whether Apply would change anything.
func (c *NamespaceChange) Needed() bool { return !equality.Semantic.DeepEqual(c.before, c.after) }

// Apply makes the change.
func (c *NamespaceChange) Apply(ctx context.Context) error {
	switch {
	case c.before == nil:
		return c.cluster.Create(ctx, c.after.DeepCopy())
	case c.Needed():
		return c.cluster.Patch(ctx, c.after.DeepCopy(), client.MergeFrom(c.before))
	}
	return nil
}

// Undo takes it back.
func (c *NamespaceChange) Undo(ctx context.Context) error {
	switch {
	case c.before == nil:
		return deleteAndWait(ctx, c.cluster, c.after)
	case c.Needed():
		return c.cluster.Patch(ctx, c.before.DeepCopy(), client.MergeFrom(c.after))
	}
	return nil
}

// deleteAndWait waits so that the next attempt does not meet something that is still terminating.
func deleteAndWait(ctx context.Context, cluster *connect.Cluster, objects ...client.Object) error {
	return wait.PollUntilContextTimeout(ctx, time.Second/2, applyTimeout, true, func(ctx context.Context) (bool, error) {
		gone := true
		for _, object := range objects {
			err := cluster.Delete(ctx, object)
			if err != nil && !apierrors.IsNotFound(err) && !apierrors.IsConflict(err) {
				return false, err
			}
			gone = gone && apierrors.IsNotFound(err)
		}
		return gone, nil
	})
}
