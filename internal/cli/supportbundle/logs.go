package supportbundle

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	corev1client "k8s.io/client-go/kubernetes/typed/core/v1"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/cli/overview"
)

const (
	maxLoggedPods = 100
	maxLogLines   = 5000
	maxLogBytes   = 1 << 20
	parallelLogs  = 16
	// logTimeout is what a node that has died costs.
	logTimeout = 10 * time.Second
)

// addLogs takes the controller's first, and then those of the nodes that are in trouble.
func (a *archive) addLogs(ctx context.Context, core corev1client.CoreV1Interface, pods []corev1.Pod, state *overview.Overview) {
	rank := func(pod *corev1.Pod) int {
		if pod.Labels[v1alpha1.LabelComponent] == v1alpha1.ComponentController {
			return 0
		}
		if node := cmp.Or(state, &overview.Overview{}).Node(pod.Spec.NodeName); node == nil || !node.Fine() {
			return 1
		}
		return 2
	}
	slices.SortStableFunc(pods, func(x, y corev1.Pod) int { return rank(&x) - rank(&y) })
	if len(pods) > maxLoggedPods {
		a.add("logs", nil, fmt.Errorf("only %d of %d pods' are included", maxLoggedPods, len(pods)))
		pods = pods[:maxLoggedPods]
	}

	type log struct {
		name    string
		content []byte
		err     error
	}
	var logs []*log
	var group errgroup.Group
	group.SetLimit(parallelLogs)
	for _, pod := range pods {
		for _, container := range pod.Status.ContainerStatuses {
			if container.Name != pod.Labels[v1alpha1.LabelComponent] {
				continue // a sidecar that something has injected
			}
			for _, suffix := range []string{".log", ".previous.log"}[:1+min(container.RestartCount, 1)] {
				entry := &log{name: fmt.Sprintf("logs/%s/%s%s", pod.Spec.NodeName, pod.Name, suffix)}
				logs = append(logs, entry)
				options := &corev1.PodLogOptions{Container: container.Name, Previous: suffix != ".log", TailLines: new(int64(maxLogLines)), LimitBytes: new(int64(maxLogBytes))}
				group.Go(func() error {
					ctx, cancel := context.WithTimeout(ctx, logTimeout)
					defer cancel()
					entry.content, entry.err = core.Pods(pod.Namespace).GetLogs(pod.Name, options).DoRaw(ctx)
					return nil
				})
			}
		}
	}
	_ = group.Wait() // each log has its own error
	for _, entry := range logs {
		a.add(entry.name, entry.content, entry.err)
	}
}
