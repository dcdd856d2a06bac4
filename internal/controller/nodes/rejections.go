package nodes

import (
	"context"
	"errors"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	watchtools "k8s.io/client-go/tools/watch"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/cluster/gpupods"
	"github.com/gpuwright/gpuwright/internal/model/gpuresources"
	"github.com/gpuwright/gpuwright/internal/model/readiness"
)

// watchRejections stops a queue from running into a kubelet whose agent has been killed, and so could not say so.
// The first pod that fails there is an earlier sign than the agent's own pod. No pod is kept in memory.
func (r *Reconciler) watchRejections(ctx context.Context, cluster client.WithWatch) {
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		if err := r.followFailedPods(ctx, cluster); err != nil && ctx.Err() == nil {
			ctrl.LoggerFrom(ctx).Error(err, "watching for rejected pods")
		}
	}, 5*time.Second)
}

func (r *Reconciler) followFailedPods(ctx context.Context, cluster client.WithWatch) error {
	// Any list of pods gives the version to start from.
	var now corev1.PodList
	if err := cluster.List(ctx, &now, client.InNamespace(r.Agents.Namespace), client.Limit(1)); err != nil {
		return err
	}
	failed, err := watchtools.NewRetryWatcherWithContext(ctx, now.ResourceVersion, &cache.ListWatch{
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			return cluster.Watch(ctx, &corev1.PodList{}, &client.ListOptions{Raw: &options}, client.MatchingFields{"status.phase": string(corev1.PodFailed)})
		},
	})
	if err != nil {
		return err
	}
	defer failed.Stop()
	for event := range failed.ResultChan() {
		if pod, isPod := event.Object.(*corev1.Pod); isPod && event.Type == watch.Added && foundNoPlugin(pod) {
			if err := r.stopScheduling(ctx, pod); client.IgnoreNotFound(err) != nil {
				ctrl.LoggerFrom(ctx).Error(err, "lowering allocatable after a rejection", "node", pod.Spec.NodeName)
			}
		}
	}
	return nil
}

// foundNoPlugin goes by the kubelet's words. Its other rejections say nothing about the node, and anybody can provoke them with a nodeName.
func foundNoPlugin(pod *corev1.Pod) bool {
	return gpupods.WasRejected(pod) && (strings.Contains(pod.Status.Message, "no healthy devices present") || strings.Contains(pod.Status.Message, "code = Unavailable"))
}

func (r *Reconciler) stopScheduling(ctx context.Context, rejected *corev1.Pod) error {
	node, gpuNode, key := &corev1.Node{}, &v1alpha1.GPUNode{}, client.ObjectKey{Name: rejected.Spec.NodeName}
	if err := errors.Join(r.Client.Get(ctx, key, node), r.Client.Get(ctx, key, gpuNode)); err != nil {
		return err
	}
	zeros := readiness.Counts{}
	for name := range gpuresources.NamesOn(*gpuNode).Requests(rejected) {
		if _, ours := registered(node, gpuNode)[name]; ours {
			zeros[name] = 0
		}
	}
	return r.setAllocatable(ctx, node, zeros)
}
