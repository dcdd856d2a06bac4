package driverpods

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/cluster/gpupods"
	"github.com/gpuwright/gpuwright/internal/model/driverimage"
	"github.com/gpuwright/gpuwright/internal/model/findings"
)

// WhyNotStarted says what keeps the pod of this DaemonSet from starting, or nil. Pods are the node's.
func (p *Pods) WhyNotStarted(ctx context.Context, name string, pods []corev1.Pod) (*v1alpha1.Finding, error) {
	at := slices.IndexFunc(pods, func(pod corev1.Pod) bool { return pod.Labels[labelPod] == name && pod.DeletionTimestamp == nil })
	if at < 0 {
		message, err := p.lastEvent(ctx, name, findings.EventFailedCreate)
		if message == "" {
			return nil, err
		}
		return findings.OfRefusal("The driver's pod", message), nil
	}
	pod := &pods[at]
	if failure := findings.OfPod(pod); failure != nil {
		if failure.Reason == v1alpha1.ReasonImagePullFailed {
			failure.Reason = v1alpha1.ReasonDriverImagePullFailed
		}
		return failure, nil
	}
	// The kubelet tells of a host path that is missing only in an event.
	if !slices.ContainsFunc(pod.Status.ContainerStatuses, func(c corev1.ContainerStatus) bool {
		return c.State.Waiting != nil && c.State.Waiting.Reason == "ContainerCreating"
	}) {
		return nil, nil
	}
	message, err := p.lastEvent(ctx, pod.Name, "FailedMount")
	if message == "" {
		return nil, err
	}
	if pulling, err := p.lastEvent(ctx, pod.Name, "Pulling"); pulling != "" || err != nil {
		return nil, err // so it has got past its volumes
	}
	return driverimage.MountFailure(gpupods.Name(pod), message), nil
}

func (p *Pods) lastEvent(ctx context.Context, about, reason string) (message string, err error) {
	var events corev1.EventList
	err = p.Live.List(ctx, &events, client.InNamespace(p.Namespace), client.MatchingFields{"involvedObject.name": about, "reason": reason})
	if len(events.Items) == 0 {
		return "", err
	}
	return slices.MaxFunc(events.Items, func(a, b corev1.Event) int { return a.LastTimestamp.Compare(b.LastTimestamp.Time) }).Message, nil
}
