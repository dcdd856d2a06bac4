// Package deviceclass keeps the DeviceClasses that claims for NVIDIA's GPUs name, while a policy asks for DRA.
// They are not in the chart, where they would clash with those of NVIDIA's own driver, and fail on a cluster without DRA.
package deviceclass

import (
	"context"
	"errors"
	"slices"
	"sync"

	resourcev1 "k8s.io/api/resource/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/meta"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/source"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/cluster/apiclient"
	"github.com/gpuwright/gpuwright/internal/cluster/classes"
	"github.com/gpuwright/gpuwright/internal/controller/reconciling"
)

// Reconciler never touches a class that is somebody else's.
type Reconciler struct {
	Client client.Client
	Live   client.Reader

	// watch starts to watch the classes. That has to wait until the cluster is known to have such a kind.
	watch func() error
}

func onDRA(object client.Object) bool {
	gpuNode, _ := object.(*v1alpha1.GPUNode)
	return gpuNode.Status.DRA != nil
}

var draChanged = predicate.Funcs{
	CreateFunc: func(e event.CreateEvent) bool { return onDRA(e.Object) },
	DeleteFunc: func(e event.DeleteEvent) bool { return onDRA(e.Object) },
	UpdateFunc: func(e event.UpdateEvent) bool { return onDRA(e.ObjectOld) != onDRA(e.ObjectNew) },
}

// Register adds the reconciler to a manager.
func (r *Reconciler) Register(manager ctrl.Manager) error {
	controller, err := ctrl.NewControllerManagedBy(manager).Named("deviceclass").
		Watches(&v1alpha1.GPUPolicy{}, reconciling.AsOne(), builder.WithPredicates(predicate.GenerationChangedPredicate{})).
		Watches(&v1alpha1.GPUNode{}, reconciling.AsOne(), builder.WithPredicates(draChanged)).Build(r)
	r.watch = sync.OnceValue(func() error {
		return controller.Watch(source.Kind[client.Object](manager.GetCache(), &resourcev1.DeviceClass{}, reconciling.AsOne()))
	})
	return err
}

// Reconcile implements reconcile.Reconciler.
func (r *Reconciler) Reconcile(ctx context.Context, _ ctrl.Request) (ctrl.Result, error) {
	var policies v1alpha1.GPUPolicyList
	var present resourcev1.DeviceClassList
	gpuNodes, err := reconciling.GPUNodes(ctx, r.Client)
	if err := errors.Join(err, r.Client.List(ctx, &policies), r.Live.List(ctx, &present)); meta.IsNoMatchError(err) {
		return ctrl.Result{}, nil // each node says why it has no DRA
	} else if err != nil {
		return ctrl.Result{}, err
	}
	wanted := slices.ContainsFunc(policies.Items, func(policy v1alpha1.GPUPolicy) bool { return policy.Spec.Allocation == v1alpha1.AllocationDRA })
	// A node stays on DRA while it refuses the policy that would take it off.
	wanted = wanted || slices.ContainsFunc(gpuNodes, func(gpuNode *v1alpha1.GPUNode) bool { return onDRA(gpuNode) })
	var failures error
	if wanted {
		failures = r.watch()
	}
	for _, class := range classes.DeviceClasses() {
		var err error
		switch at := slices.IndexFunc(present.Items, func(other resourcev1.DeviceClass) bool { return other.Name == class.Name }); {
		case at < 0 && wanted:
			err = client.IgnoreAlreadyExists(r.Client.Create(ctx, class))
		case at < 0 || !v1alpha1.IsOurs(&present.Items[at]):
		case !wanted:
			err = client.IgnoreNotFound(r.Client.Delete(ctx, class, client.Preconditions{UID: &present.Items[at].UID}))
		case !equality.Semantic.DeepEqual(class.Spec, present.Items[at].Spec):
			changed := present.Items[at].DeepCopy()
			changed.Spec = class.Spec
			err = r.Client.Patch(ctx, changed, apiclient.LockedMergeFrom(&present.Items[at]))
		}
		failures = errors.Join(failures, err)
	}
	return ctrl.Result{}, failures
}
