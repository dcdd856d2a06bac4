package doctor

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/cli/overview"
	"github.com/gpuwright/gpuwright/internal/cluster/gpupods"
	"github.com/gpuwright/gpuwright/internal/model/distro"
	"github.com/gpuwright/gpuwright/internal/model/findings"
	"github.com/gpuwright/gpuwright/internal/model/gpuresources"
)

// ExaminePod says why a GPU pod is pending or has failed, and what is wrong with its node.
func (d *Doctor) ExaminePod(ctx context.Context, pod *corev1.Pod) error {
	state, err := overview.Collect(ctx, d.cluster, d.cluster.Namespace)
	if d.Installed = err == nil; errors.Is(err, overview.ErrNotInstalled) {
		state = &overview.Overview{}
	} else if err != nil {
		return err
	}
	var others []corev1.Pod
	if pod.Spec.NodeName == "" {
		if others, err = gpupods.GPUPods(ctx, d.cluster, ""); err != nil {
			return err
		}
	}
	outcome := d.explain(ctx, pod, state, others)
	d.add("pod/"+gpupods.Name(pod), outcome)
	if node := state.Node(pod.Spec.NodeName); node != nil && outcome.State != findings.Ready {
		for _, outcome := range append([]findings.Outcome{node.Outcome}, node.Findings...) {
			if outcome.State == findings.Failed || outcome.State == findings.Waiting {
				d.add("node/"+node.Name, outcome)
			}
		}
	}
	return nil
}

func (d *Doctor) explain(ctx context.Context, pod *corev1.Pod, state *overview.Overview, others []corev1.Pod) findings.Outcome {
	wanted := d.demandOf(ctx, pod)
	if wanted.resource == "" {
		return d.word(findings.New(v1alpha1.ReasonNoGPURequested, "No container of the pod requests %s or another GPU resource, and it has no claim for a GPU", v1alpha1.ResourceGPU))
	}
	if pod.Spec.NodeName == "" {
		return d.whyUnscheduled(pod, state, others, wanted)
	}
	on := ""
	if at := slices.IndexFunc(d.nodes, func(node corev1.Node) bool { return node.Name == pod.Spec.NodeName }); at >= 0 {
		on = distro.OfNode(&d.nodes[at], nil)
	}
	finding := onNode(pod, wanted, d.latestWarning(ctx, pod))
	outcome := findings.Explain(finding, on)
	if finding.Reason == v1alpha1.ReasonRuntimeClassHandlerMissing {
		return outcome.As(findings.Failed) // to this pod it is more than a warning
	}
	return outcome
}

// demandOf returns the first thing that a pod asks for. What cannot be read is taken not to be there.
func (d *Doctor) demandOf(ctx context.Context, pod *corev1.Pod) demand {
	requests := gpuresources.Names(nil).Requests(pod)
	if len(requests) == 0 {
		names, _ := gpupods.FindNames(ctx, d.cluster, "")
		requests = names.Requests(pod)
	}
	if resources := slices.Sorted(maps.Keys(requests)); len(resources) > 0 {
		return demand{resources[0], requests[resources[0]]}
	}
	if claims, _ := gpupods.ClaimsGPU(ctx, d.cluster, pod); claims {
		return demand{resource: v1alpha1.DRADriver}
	}
	return demand{}
}

// latestWarning is the only place where the kubelet says why it cannot make a pod's sandbox.
func (d *Doctor) latestWarning(ctx context.Context, pod *corev1.Pod) string {
	var events corev1.EventList
	err := d.cluster.List(ctx, &events, client.InNamespace(pod.Namespace), client.MatchingFields{"involvedObject.uid": string(pod.UID), "type": corev1.EventTypeWarning})
	// Other warnings, such as those about DNS, are repeated as often and keep no pod from starting.
	events.Items = slices.DeleteFunc(events.Items, func(event corev1.Event) bool {
		return !strings.HasPrefix(event.Reason, "Failed") || event.Reason == "FailedScheduling"
	})
	if err != nil || len(events.Items) == 0 {
		return ""
	}
	return slices.MaxFunc(events.Items, func(a, b corev1.Event) int { return a.LastTimestamp.Compare(b.LastTimestamp.Time) }).Message
}

// noHandler is how containerd, CRI-O and cri-dockerd say that they lack a handler.
var noHandler = []string{"no runtime for", "failed to find runtime handler", "failed to get sandbox runtime"}

// onNode explains a pod that has a node.
func onNode(pod *corev1.Pod, wanted demand, warning string) *v1alpha1.Finding {
	node := pod.Spec.NodeName
	if gpupods.WasRejected(pod) {
		return findings.New(v1alpha1.ReasonRejectedByKubelet, "The kubelet of %s rejected the pod: %s", node, pod.Status.Message)
	}
	for _, container := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if finding := ofContainer(&container); finding != nil {
			return finding
		}
	}
	switch pod.Status.Phase {
	case corev1.PodRunning, corev1.PodSucceeded:
		return findings.New(v1alpha1.ReasonPodHasGPU, "The pod was given %s on %s, and is %s", wanted, node, pod.Status.Phase)
	case corev1.PodFailed:
		return findings.New(v1alpha1.ReasonWorkloadFailed, "The pod has failed on %s: %s %s", node, pod.Status.Reason, pod.Status.Message)
	}
	if pod.Spec.RuntimeClassName != nil && slices.ContainsFunc(noHandler, func(words string) bool { return strings.Contains(warning, words) }) {
		return findings.New(v1alpha1.ReasonRuntimeClassHandlerMissing, "The pod names the RuntimeClass %s, whose handler %s lacks: %s", *pod.Spec.RuntimeClassName, node, warning)
	}
	return findings.New(v1alpha1.ReasonPodStarting, "The pod is starting on %s. %s", node, warning)
}

func ofContainer(container *corev1.ContainerStatus) *v1alpha1.Finding {
	ended := container.State.Terminated
	if waiting := container.State.Waiting; waiting != nil {
		switch {
		case findings.CannotPull(waiting):
			return findings.New(v1alpha1.ReasonWorkloadImagePullFailed, "Container %s has no image: %s", container.Name, cmp.Or(waiting.Message, waiting.Reason))
		case strings.Contains(waiting.Message, "this pod's GPU allocation"): // the agent's words
			return findings.New(v1alpha1.ReasonAllocationOutOfDate, "Container %s is refused: %s", container.Name, waiting.Message)
		case strings.HasSuffix(waiting.Reason, "Error"):
			return findings.New(v1alpha1.ReasonWorkloadFailed, "Container %s cannot start: %s", container.Name, waiting.Message)
		}
		ended = container.LastTerminationState.Terminated
	}
	if ended == nil || ended.ExitCode == 0 {
		return nil
	}
	return findings.New(v1alpha1.ReasonWorkloadFailed, "Container %s ended with exit code %d (%s). %s", container.Name, ended.ExitCode, ended.Reason, ended.Message)
}
