package controller

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/model/findings"
)

const (
	// successorCreation is how long a ReplicaSet is given to replace a pod. After an uninstall it never does.
	successorCreation = 2 * time.Second
	// successorStart has to fit in the pod's grace period.
	successorStart = 30 * time.Second
	successorPoll  = time.Second / 2
)

// awaitSuccessor returns when another controller is ready, or none is coming. Kubernetes stops a pod that is deleted or evicted
// before it starts the next, and a fault in between would cost queued pods.
func awaitSuccessor(ctx context.Context, live client.Reader, namespace, self string) {
	began := time.Now()
	_ = wait.PollUntilContextTimeout(ctx, successorPoll, successorStart, true, func(ctx context.Context) (bool, error) {
		var pods corev1.PodList
		if err := live.List(ctx, &pods, client.InNamespace(namespace), client.MatchingLabels(v1alpha1.ComponentLabels(v1alpha1.ComponentController))); err != nil {
			return false, err // without the API server there is nothing to stay for
		}
		others := slices.DeleteFunc(pods.Items, func(pod corev1.Pod) bool {
			return pod.Name == self || pod.DeletionTimestamp != nil || pod.Status.Phase == corev1.PodFailed || pod.Status.Phase == corev1.PodSucceeded
		})
		ready := slices.ContainsFunc(others, func(pod corev1.Pod) bool { return findings.PodReady(&pod) })
		return ready || len(others) == 0 && time.Since(began) >= successorCreation, nil
	})
}
