package workload

import (
	"cmp"
	"context"
	"regexp"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/cluster/gpupods"
	"github.com/gpuwright/gpuwright/internal/model/findings"
)

const (
	// slowStart is how long a pod may take to start with no word from its kubelet.
	slowStart = 5 * time.Minute
	// settleTime is how long a container has to run before its last failure is history.
	settleTime = time.Minute
)

// onNode explains a pod that has a node.
func (e *Examiner) onNode(ctx context.Context, pod *corev1.Pod, wants *demand) *findings.Outcome {
	node := pod.Spec.NodeName
	given := e.say(node, v1alpha1.ReasonPodHasGPU, "The pod was given %s on %s, and is %s", wants, node, pod.Status.Phase)
	disruption := disruptionOf(pod)
	switch known := e.node(node); {
	case pod.Status.Phase == corev1.PodSucceeded && disruption == "":
		return given
	case gpupods.WasRejected(pod):
		rejected := e.say(node, v1alpha1.ReasonRejectedByKubelet, "The kubelet of %s rejected the pod: %s", node, pod.Status.Message)
		if strings.Contains(pod.Status.Message, "a GPUPolicy allows 1") { // the agent's words
			return new(rejected.WithFix("request 1 time slice, and create the pod again"))
		}
		return rejected
	case known != nil && !findings.NodeReady(known) && !hasEnded(pod):
		return failed(e.say(node, v1alpha1.ReasonNodeNotReady, "The pod is on %s, which is not Ready, so its status may be out of date", node))
	case known == nil && e.seesNodes && !hasEnded(pod):
		return e.say("", v1alpha1.ReasonNoMatchingNode, "The pod names the node %s, which does not exist", node)
	}
	failure := e.containerFailure(ctx, pod)
	if fault := e.gpuFault(ctx, pod, failure != nil); fault != nil {
		return fault
	}
	switch {
	case disruption != "":
		return e.say(node, v1alpha1.ReasonPodEvicted, "The pod had to leave %s: %s", node, disruption)
	case pod.DeletionTimestamp != nil:
		return e.say(node, v1alpha1.ReasonPodTerminating, "The pod has been deleted, and keeps its GPUs on %s until it has stopped", node)
	case failure != nil && pod.Status.Reason == "": // with a reason, it is the kubelet that has ended the containers
		return failure
	case pod.Status.Phase == corev1.PodFailed:
		return e.say(node, v1alpha1.ReasonWorkloadFailed, "The pod has failed on %s: %s %s", node, pod.Status.Reason, pod.Status.Message)
	case pod.Status.Phase != corev1.PodRunning:
		return e.starting(ctx, pod)
	case !e.seesNodes && wants.handler != "":
		return e.say(node, v1alpha1.ReasonCauseUnknown, "The pod runs and requests no GPU. It has one only if %s has a runtime handler for it, which your account may not see", node)
	case !e.seesNodes:
		given = e.say(node, given.Reason, "%s Its events show no GPU fault, and your account may not see the GPU's own state", given.Evidence)
	}
	return cmp.Or(e.doubt(ctx, pod), given)
}

func disruptionOf(pod *corev1.Pod) string {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.DisruptionTarget && condition.Status == corev1.ConditionTrue {
			return cmp.Or(condition.Message, condition.Reason)
		}
	}
	if pod.Status.Reason == "Evicted" {
		return pod.Status.Message
	}
	return ""
}

var (
	// noHandler is how containerd, CRI-O and cri-dockerd say that they lack a handler.
	noHandler = regexp.MustCompile(`no runtime for|failed to find runtime handler|failed to get sandbox runtime`)
	// failedInjection is how runc, crun and the CDI library tell of a hook or a device that has failed.
	failedInjection = regexp.MustCompile(`error (running|executing) (\w+ )?hook|CDI device|nvidia-container-cli|/dev/nvidia|libnvidia-|libcuda`)
)

// starting goes by the events, which are the only place where the kubelet says why it cannot set a pod up.
func (e *Examiner) starting(ctx context.Context, pod *corev1.Pod) *findings.Outcome {
	node := pod.Spec.NodeName
	for _, container := range pod.Status.InitContainerStatuses {
		if container.State.Running != nil && !container.Ready {
			return e.say(node, v1alpha1.ReasonPodStarting, "The pod waits on %s for its init container %s", node, container.Name)
		}
	}
	for _, event := range e.eventsOf(ctx, pod) {
		switch {
		case event.Reason == "FailedPrepareDynamicResources":
			return e.say(node, v1alpha1.ReasonClaimRefused, "%s does not prepare the pod's claim, which holds its GPU meanwhile: %s", node, event.Message)
		case pod.Spec.RuntimeClassName != nil && noHandler.MatchString(event.Message):
			return failed(e.say(node, v1alpha1.ReasonRuntimeClassHandlerMissing, "The pod names the RuntimeClass %s, whose handler %s lacks: %s", *pod.Spec.RuntimeClassName, node, event.Message))
		// Other warnings, such as those about DNS, keep no pod from starting.
		case strings.HasPrefix(event.Reason, "Failed") && event.Reason != "FailedScheduling" && event.Reason != "FailedResourceClaimCreation":
			return e.say(node, v1alpha1.ReasonPodCannotStart, "The kubelet of %s says: %s", node, event.Message)
		case slices.Contains([]string{"Pulling", "Pulled", "Created", "Started"}, event.Reason):
			return e.say(node, v1alpha1.ReasonPodStarting, "The pod is starting on %s: %s", node, event.Message)
		}
	}
	if pod.Status.StartTime != nil && e.now.Sub(pod.Status.StartTime.Time) > slowStart {
		return failed(e.say(node, v1alpha1.ReasonCauseUnknown, "The pod has not started on %s, and no event says why. The kubelet's log there may", node))
	}
	return e.say(node, v1alpha1.ReasonPodStarting, "The pod is starting on %s", node)
}

// containerFailure explains the first container that cannot start, or has failed and not recovered.
func (e *Examiner) containerFailure(ctx context.Context, pod *corev1.Pod) *findings.Outcome {
	node := pod.Spec.NodeName
	for _, container := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if isSidecar(pod, container.Name) && slices.ContainsFunc(pod.Status.ContainerStatuses, func(main corev1.ContainerStatus) bool { return main.State.Terminated != nil }) {
			continue // the kubelet stops it once the others have ended
		}
		waiting, ended := cmp.Or(container.State.Waiting, &corev1.ContainerStateWaiting{}), container.State.Terminated
		if ended == nil && e.justRestarted(container) {
			ended = container.LastTerminationState.Terminated
		}
		ended = cmp.Or(ended, &corev1.ContainerStateTerminated{})
		refusal := waiting.Message
		if ended.Reason == "StartError" || ended.Reason == "ContainerCannotRun" {
			refusal = ended.Message
		} else if !strings.HasSuffix(waiting.Reason, "Error") {
			refusal = ""
		}
		switch {
		case findings.CannotPull(waiting):
			return e.say(node, v1alpha1.ReasonWorkloadImagePullFailed, "Container %s has no image: %s", container.Name, cmp.Or(waiting.Message, waiting.Reason))
		case strings.Contains(waiting.Message, "this pod's GPU allocation"): // the agent's words
			return e.say(node, v1alpha1.ReasonAllocationOutOfDate, "Container %s is refused: %s", container.Name, waiting.Message)
		case failedInjection.MatchString(refusal):
			return e.say(node, v1alpha1.ReasonInjectionFailed, "Container %s cannot be given its GPU on %s: %s", container.Name, node, refusal)
		case waiting.Reason == "CreateContainerConfigError":
			return e.say(node, v1alpha1.ReasonPodCannotStart, "Container %s cannot be set up: %s", container.Name, refusal)
		case refusal != "":
			return new(e.say(node, v1alpha1.ReasonWorkloadFailed, "Container %s cannot start: %s", container.Name, refusal).WithFix("correct what the message names, such as the container's command"))
		case ended.Reason == "OOMKilled":
			return e.say(node, v1alpha1.ReasonContainerOutOfMemory, "Container %s was killed for using too much of the node's memory (OOMKilled)", container.Name)
		case ended.ExitCode != 0:
			return e.exited(ctx, pod, &container, ended)
		}
	}
	return nil
}

// justRestarted reports whether a container's last end still counts. One that a reboot has ended is no failure of the workload's.
func (e *Examiner) justRestarted(container corev1.ContainerStatus) bool {
	last, running := container.LastTerminationState.Terminated, container.State.Running
	completed := container.State.Terminated != nil && container.State.Terminated.ExitCode == 0
	return last != nil && last.Reason != "Unknown" && !completed && (running == nil || e.now.Sub(running.StartedAt.Time) < settleTime)
}

func isSidecar(pod *corev1.Pod, name string) bool {
	return slices.ContainsFunc(pod.Spec.InitContainers, func(container corev1.Container) bool {
		return container.Name == name && container.RestartPolicy != nil && *container.RestartPolicy == corev1.ContainerRestartPolicyAlways
	})
}
