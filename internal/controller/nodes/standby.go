package nodes

import (
	"context"
	"errors"

	corev1 "k8s.io/api/core/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	ctrlmanager "sigs.k8s.io/controller-runtime/pkg/manager"
	"sigs.k8s.io/controller-runtime/pkg/predicate"
	"sigs.k8s.io/controller-runtime/pkg/reconcile"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
)

// onEveryReplica runs whether or not its controller leads.
type onEveryReplica struct{ ctrlmanager.RunnableFunc }

func (onEveryReplica) NeedLeaderElection() bool { return false }

// guardQueues has a controller lower allocatable even while it stands by, since the lease takes seconds to change hands,
// and 15 after a leader is killed. Two that do so cannot conflict: the kubelet writes its own count again within 10 s.
func (r *Reconciler) guardQueues(ctx context.Context, manager ctrl.Manager, live client.WithWatch) error {
	standsBy := func(event.UpdateEvent) bool {
		select {
		case <-manager.Elected():
			return false
		default:
			return true
		}
	}
	changed := builder.WithPredicates(predicate.Funcs{UpdateFunc: standsBy, CreateFunc: func(event.CreateEvent) bool { return false }})
	// Informers that exist at the start count towards the pod's readiness.
	_, nodesErr := manager.GetCache().GetInformer(ctx, &corev1.Node{})
	_, gpuNodesErr := manager.GetCache().GetInformer(ctx, &v1alpha1.GPUNode{})
	return errors.Join(nodesErr, gpuNodesErr,
		manager.Add(onEveryReplica{func(ctx context.Context) error { r.watchRejections(ctx, live); return nil }}),
		ctrl.NewControllerManagedBy(manager).Named("standby").WithOptions(controller.Options{NeedLeaderElection: new(false)}).
			Watches(&v1alpha1.GPUNode{}, &handler.EnqueueRequestForObject{}, changed).
			Watches(&corev1.Pod{}, handler.EnqueueRequestsFromMapFunc(func(_ context.Context, pod client.Object) []ctrl.Request { return requests(podNode(pod)) }), changed).
			Complete(reconcile.Func(r.guardQueue)))
}

func (r *Reconciler) guardQueue(ctx context.Context, request ctrl.Request) (ctrl.Result, error) {
	node, gpuNode := &corev1.Node{}, &v1alpha1.GPUNode{}
	agents, _, err := r.ownPods(ctx, request.Name)
	if err := errors.Join(err, r.Client.Get(ctx, request.NamespacedName, node), r.Client.Get(ctx, request.NamespacedName, gpuNode)); err != nil {
		return ctrl.Result{}, client.IgnoreNotFound(err)
	}
	return ctrl.Result{}, client.IgnoreNotFound(r.lowerAllocatable(ctx, node, gpuNode, agents))
}
