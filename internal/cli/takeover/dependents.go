package takeover

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/cluster/gpupods"
	"github.com/gpuwright/gpuwright/internal/cluster/handover"
	"github.com/gpuwright/gpuwright/internal/model/gpuresources"
)

const visibleDevices = "NVIDIA_VISIBLE_DEVICES"

// Need is what a pod has from NVIDIA's toolkit.
type Need string

const (
	// NeedsVariable is for a container that requests no GPU, and sets NVIDIA_VISIBLE_DEVICES.
	NeedsVariable Need = "VisibleDevices"
	// NeedsHandler is for a pod whose RuntimeClass names one of the toolkit's handlers.
	NeedsHandler Need = "RuntimeClass"
	// NeedsAllocation is for a pod that NVIDIA's plugin has given its GPUs. The kubelet replays that answer at each restart.
	NeedsAllocation Need = "Allocation"
)

// Dependent is one need of one pod.
type Dependent struct {
	Pod  string `json:"pod"`
	Need Need   `json:"need"`
}

// dependents takes the handler of each RuntimeClass.
func (n *Node) dependents(handlers map[string]string) (found []Dependent) {
	resources, gpuPods := gpuresources.NamesOn(*n.gpuNode), names(n.gpuPods)
	// The toolkit names its handlers after the operator's class, which its own pods use and which may have been renamed.
	toolkits := func(handler string) bool {
		return strings.HasPrefix(handler, v1alpha1.RuntimeClassName) || n.operands.Plugin != nil && handler != "" && handler == handlers[classOf(n.operands.Plugin)]
	}
	for i := range n.pods {
		pod, name := &n.pods[i], gpupods.Name(&n.pods[i])
		if n.operands.Has(pod) {
			continue
		}
		if slices.ContainsFunc(slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers), func(c corev1.Container) bool { return onlyByVariable(&c, resources) }) {
			found = append(found, Dependent{name, NeedsVariable})
		}
		if toolkits(handlers[classOf(pod)]) {
			found = append(found, Dependent{name, NeedsHandler})
		}
		if slices.Contains(gpuPods, name) && n.inherited(pod) {
			found = append(found, Dependent{name, NeedsAllocation})
		}
	}
	return found
}

func classOf(pod *corev1.Pod) string {
	if name := pod.Spec.RuntimeClassName; name != nil {
		return *name
	}
	return ""
}

// onlyByVariable counts a value that comes from elsewhere as one that asks for GPUs.
func onlyByVariable(container *corev1.Container, resources gpuresources.Names) (asks bool) {
	for name, count := range container.Resources.Limits {
		if resources.Has(name) && !count.IsZero() {
			return false
		}
	}
	for _, variable := range container.Env { // the last one counts
		if variable.Name == visibleDevices {
			asks = variable.ValueFrom != nil || variable.Value != "" && variable.Value != "void"
		}
	}
	return asks
}

// inherited reports whether a GPU pod has its allocation from NVIDIA's plugin.
func (n *Node) inherited(pod *corev1.Pod) bool {
	return n.record.Stage != handover.TakenOver && n.record.Stage != handover.Retired || pod.Status.StartTime.Before(&n.record.TakenOverAt)
}

func (n *Node) unseen() string {
	const unseen = "Pods that do not run now are not listed, nor those that have " + visibleDevices + " from their image or from envFrom."
	if slices.ContainsFunc(n.gpuNode.Status.Warnings, func(w v1alpha1.Finding) bool { return w.Reason == v1alpha1.ReasonIsolationNotEnforced }) {
		return unseen + " NVIDIA's runtime is the default there, so any pod of a CUDA image may be using GPUs in that way."
	}
	return unseen
}
