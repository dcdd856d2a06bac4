// Package workload finds the pods that use GPUs.
package workload

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/fields"
	resourcehelper "k8s.io/component-helpers/resource"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
)

const podsPerPage = 500

// GPUsOf returns how many GPUs a pod requests.
func GPUsOf(pod *corev1.Pod) int64 {
	requested := resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{})[v1alpha1.ResourceGPU]
	return requested.Value()
}

// GPUPods lists the pods that hold or wait for GPUs, on one node or, if that is empty, in the whole cluster.
func GPUPods(ctx context.Context, reader client.Reader, node string) ([]corev1.Pod, error) {
	return list(ctx, reader, node, "status.phase!=Succeeded,status.phase!=Failed")
}

// Rejected lists the GPU pods that a kubelet has failed for want of a GPU, on one node or on all.
func Rejected(ctx context.Context, reader client.Reader, node string) ([]corev1.Pod, error) {
	pods, err := list(ctx, reader, node, "status.phase=Failed")
	return slices.DeleteFunc(pods, func(pod corev1.Pod) bool { return pod.DeletionTimestamp != nil || !WasRejected(&pod) }), err
}

// WasRejected reports whether a kubelet has failed a pod for want of a GPU.
func WasRejected(pod *corev1.Pod) bool {
	return pod.Status.Reason == "UnexpectedAdmissionError" || pod.Status.Reason == "OutOf"+v1alpha1.ResourceGPU
}

func list(ctx context.Context, reader client.Reader, node, phases string) (pods []corev1.Pod, err error) {
	selector := fields.ParseSelectorOrDie(phases)
	if node != "" {
		selector = fields.AndSelectors(selector, fields.OneTermEqualSelector("spec.nodeName", node))
	}
	for next := ""; ; {
		var page corev1.PodList
		if err := reader.List(ctx, &page, client.MatchingFieldsSelector{Selector: selector}, client.Limit(podsPerPage), client.Continue(next)); err != nil {
			return nil, err
		}
		for i := range page.Items {
			if GPUsOf(&page.Items[i]) > 0 {
				pods = append(pods, page.Items[i])
			}
		}
		if next = page.Continue; next == "" {
			return pods, nil
		}
	}
}

// Name returns namespace/name.
func Name(object client.Object) string { return client.ObjectKeyFromObject(object).String() }
