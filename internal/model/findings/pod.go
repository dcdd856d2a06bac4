package findings

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
)

// OfPod returns why a pod cannot run, or nil if it runs or is only slow to start.
func OfPod(pod *corev1.Pod) *v1alpha1.Finding {
	name := pod.Namespace + "/" + pod.Name
	for _, container := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		waiting := container.State.Waiting
		if waiting == nil {
			continue
		}
		if CannotPull(waiting) {
			return New(v1alpha1.ReasonImagePullFailed, "Pod %s cannot pull its image: %s", name, waiting.Message)
		}
		if strings.Contains(waiting.Message, "is not a shared or slave mount") {
			return New(v1alpha1.ReasonRootNotShared, "Pod %s cannot start, as the node's root is a private mount", name)
		}
		switch waiting.Reason {
		case "CreateContainerError", "CreateContainerConfigError":
			return New(v1alpha1.ReasonPodFailing, "Pod %s cannot start: %s", name, waiting.Message)
		case "CrashLoopBackOff", "RunContainerError":
			// A reboot or a kill also ends in a short back-off, and that is no failure.
			if last := container.LastTerminationState.Terminated; last != nil && failedByItself(last) {
				return New(v1alpha1.ReasonPodFailing, "Pod %s keeps stopping (%s, exit code %d): %s", name, last.Reason, last.ExitCode, last.Message)
			}
		}
	}
	return nil
}

// CannotPull reports whether a container waits for an image that does not come.
func CannotPull(waiting *corev1.ContainerStateWaiting) bool {
	return slices.Contains([]string{"ErrImagePull", "ImagePullBackOff", "InvalidImageName", "ErrImageNeverPull"}, waiting.Reason)
}

func failedByItself(last *corev1.ContainerStateTerminated) bool {
	const killed, lostWithTheNode = 137, 255
	return last.Reason == "OOMKilled" || !slices.Contains([]int32{0, killed, lostWithTheNode}, last.ExitCode)
}

// NodeReady reports whether a Node is Ready.
func NodeReady(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	})
}

// PodReady reports whether a pod is ready and not on its way out.
func PodReady(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp == nil && slices.ContainsFunc(pod.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.PodReady && c.Status == corev1.ConditionTrue
	})
}

// Unschedulable returns the scheduler's reason for leaving a pod pending, or nothing.
func Unschedulable(pod *corev1.Pod) string {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == corev1.PodScheduled && condition.Reason == corev1.PodReasonUnschedulable {
			return condition.Message
		}
	}
	return ""
}
