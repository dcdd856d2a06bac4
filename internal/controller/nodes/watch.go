package nodes

import (
	"context"
	"errors"
	"reflect"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	nodev1 "k8s.io/api/node/v1"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/builder"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/controller"
	"sigs.k8s.io/controller-runtime/pkg/event"
	"sigs.k8s.io/controller-runtime/pkg/handler"
	"sigs.k8s.io/controller-runtime/pkg/predicate"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/controller/driverpods"
	"github.com/gpuwright/gpuwright/internal/controller/reconciling"
)

const (
	podNodeIndex = "spec.nodeName"
	workers      = 8
)

// Register adds the reconciler to a manager whose cache holds no pods, DaemonSets and events but our own.
func (r *Reconciler) Register(ctx context.Context, manager ctrl.Manager, live client.WithWatch) error {
	indexer := manager.GetFieldIndexer()
	if err := errors.Join(indexer.IndexField(ctx, &corev1.Pod{}, podNodeIndex, podNode), indexer.IndexField(ctx, &appsv1.DaemonSet{}, driverpods.NodeIndex, driverpods.NodeOf)); err != nil {
		return err
	}
	if err := r.guardQueues(ctx, manager, live); err != nil {
		return err
	}
	r.welcomes.First, r.welcomes.Interval = 100, time.Second
	byName := r.pace.Gather(r.roundPerNode, func(object client.Object) []ctrl.Request { return requests([]string{object.GetName()}) })
	counted := predicate.Funcs{
		CreateFunc: func(event.CreateEvent) bool { r.pace.Add(1); return true },
		DeleteFunc: func(event.DeleteEvent) bool { r.pace.Add(-1); return true },
	}
	return ctrl.NewControllerManagedBy(manager).Named("nodes").
		WithOptions(controller.Options{MaxConcurrentReconciles: workers}).
		Watches(&corev1.Node{}, byName, builder.WithPredicates(counted, nodeChanged)).
		Watches(&v1alpha1.GPUNode{}, byName).
		Watches(&corev1.Pod{}, r.pace.Gather(r.roundPerNode, func(pod client.Object) []ctrl.Request { return requests(podNode(pod)) })).
		Watches(&v1alpha1.GPUPolicy{}, handler.EnqueueRequestsFromMapFunc(r.everyNode),
			builder.WithPredicates(predicate.Or[client.Object](predicate.GenerationChangedPredicate{}, predicate.AnnotationChangedPredicate{}, haltChanged))).
		Watches(&appsv1.DaemonSet{}, handler.EnqueueRequestsFromMapFunc(r.servedBy), builder.WithPredicates(predicate.GenerationChangedPredicate{})).
		Watches(&corev1.Event{}, handler.EnqueueRequestsFromMapFunc(r.everyGPUNode)).
		Watches(&nodev1.RuntimeClass{}, handler.EnqueueRequestsFromMapFunc(r.everyGPUNode)).
		WatchesRawSource(r.Queue).
		Complete(r)
}

// roundPerNode makes a second of 5,000 nodes. A node's changes come in bursts, and one look then does for several.
// A new node's burst is the longest: its GPUNode, the report, the agent's pod and the kubelet's count.
func (r *Reconciler) roundPerNode(request ctrl.Request) time.Duration {
	const usual = 200 * time.Microsecond
	if _, isNew := r.starting.Load(request.Name); isNew {
		return 4 * usual
	}
	return usual
}

// nodeChanged passes over a kubelet's heartbeats, of which the cache keeps nothing but the resource version.
var nodeChanged = predicate.Funcs{UpdateFunc: func(change event.UpdateEvent) bool {
	before, _ := change.ObjectOld.(*corev1.Node)
	after, _ := change.ObjectNew.(*corev1.Node)
	renumbered := *before
	renumbered.ResourceVersion = after.ResourceVersion
	return before.ResourceVersion == after.ResourceVersion || !reflect.DeepEqual(&renumbered, after) // the same version is a resync
}}

var haltChanged = predicate.Funcs{UpdateFunc: func(change event.UpdateEvent) bool {
	before, _ := change.ObjectOld.(*v1alpha1.GPUPolicy)
	after, _ := change.ObjectNew.(*v1alpha1.GPUPolicy)
	return (before.Status.Halt == nil) != (after.Status.Halt == nil)
}}

func podNode(object client.Object) []string {
	if pod, ok := object.(*corev1.Pod); ok && pod.Spec.NodeName != "" {
		return []string{pod.Spec.NodeName}
	}
	return nil
}

// servedBy returns a driver's one node, or the agent's all.
func (r *Reconciler) servedBy(ctx context.Context, set client.Object) []ctrl.Request {
	if node := driverpods.NodeOf(set); node != nil {
		return requests(node)
	}
	return r.everyGPUNode(ctx, set)
}

// everyNode includes those with no GPU, which a policy's startup taint concerns too.
func (r *Reconciler) everyNode(ctx context.Context, _ client.Object) []ctrl.Request {
	var nodes corev1.NodeList
	if err := r.Client.List(ctx, &nodes, client.UnsafeDisableDeepCopy); err != nil {
		ctrl.LoggerFrom(ctx).Error(err, "listing Nodes")
	}
	names := make([]string, len(nodes.Items))
	for i := range nodes.Items {
		names[i] = nodes.Items[i].Name
	}
	return requests(names)
}

func (r *Reconciler) everyGPUNode(ctx context.Context, _ client.Object) []ctrl.Request {
	gpuNodes, err := reconciling.GPUNodes(ctx, r.Client)
	if err != nil {
		ctrl.LoggerFrom(ctx).Error(err, "listing GPUNodes")
	}
	names := make([]string, len(gpuNodes))
	for i, gpuNode := range gpuNodes {
		names[i] = gpuNode.Name
	}
	return requests(names)
}

func requests(names []string) []ctrl.Request {
	requests := make([]ctrl.Request, len(names))
	for i, name := range names {
		requests[i].Name = name
	}
	return requests
}
