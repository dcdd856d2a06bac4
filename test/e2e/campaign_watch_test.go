//go:build e2e

package e2e

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
)

// watch follows the GPUNodes, the jobs and the Nodes until ctx ends.
func (h *history) watch(ctx context.Context) {
	var watchers sync.WaitGroup
	watchers.Go(func() {
		held := map[string]string{}
		follow(ctx, &v1alpha1.GPUNodeList{}, func(gpuNodes []*v1alpha1.GPUNode) {
			h.edit(func() {
				h.noteGrants(gpuNodes, held)
				h.noteOffers(gpuNodes)
				for _, gpuNode := range gpuNodes {
					h.timeline.noteGPUNode(gpuNode)
				}
			})
		})
	})
	watchers.Go(func() {
		follow(ctx, &corev1.PodList{}, func(pods []*corev1.Pod) {
			for _, pod := range pods {
				h.noteJob(pod)
			}
		}, client.InNamespace(jobNamespace))
	})
	watchers.Go(func() {
		follow(ctx, &corev1.NodeList{}, func(nodes []*corev1.Node) {
			for _, node := range nodes {
				if h.edit(func() { h.timeline.noteNode(node) }); node.Name == otherPluginNode {
					h.noteOtherPluginNode(node)
				}
			}
		})
	})
	watchers.Wait()
}

// follow calls see with all the objects of a list, as of one moment, at first and after each change.
// An informer would back off for up to a minute after the API server's restarts, and the times of what it saw would be wrong.
func follow[T client.Object](ctx context.Context, empty client.ObjectList, see func([]T), options ...client.ListOption) {
	for range ticks(ctx, time.Second/4) {
		list, objects := empty.DeepCopyObject().(client.ObjectList), map[string]T{}
		if cluster.List(ctx, list, options...) != nil {
			continue // the API server is away
		}
		_ = meta.EachListItem(list, func(item runtime.Object) error {
			objects[item.(T).GetName()] = item.(T)
			return nil
		})
		see(slices.Collect(maps.Values(objects)))
		changes, err := cluster.Watch(ctx, list, append(options, &client.ListOptions{Raw: &metav1.ListOptions{ResourceVersion: list.GetResourceVersion()}})...)
		if err != nil {
			continue
		}
		for change := range changes.ResultChan() {
			object, isObject := change.Object.(T)
			if !isObject {
				break // the watch has failed
			}
			objects[object.GetName()] = object
			if change.Type == watch.Deleted {
				delete(objects, object.GetName())
			}
			see(slices.Collect(maps.Values(objects)))
		}
		changes.Stop()
	}
}
