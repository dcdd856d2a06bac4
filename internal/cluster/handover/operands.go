package handover

import (
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuwright/gpuwright/internal/cluster/gpupods"
)

// Operands are the pods on a node that NVIDIA's labels keep there, other people's included.
type Operands struct {
	// Serving stop at a takeover, and Base at a retirement. They are namespace/name.
	Serving, Base []string
	// These are nil where the node has no such pod of NVIDIA's.
	Plugin, Toolkit, Driver *corev1.Pod
}

// FindOperands picks them from a node's pods.
func FindOperands(pods []corev1.Pod) (found Operands) {
	for i := range pods {
		pod := &pods[i]
		if owner := metav1.GetControllerOf(pod); owner == nil || owner.Kind != "DaemonSet" {
			continue
		}
		selects := func(key string) bool { return pod.Spec.NodeSelector[key] == on }
		if slices.ContainsFunc(servingLabels, selects) {
			found.Serving = append(found.Serving, gpupods.Name(pod))
		} else if slices.ContainsFunc(baseLabels, selects) {
			found.Base = append(found.Base, gpupods.Name(pod))
		}
		switch {
		case IsPlugin(&pod.Spec):
			found.Plugin = pod
		case runs(&pod.Spec, labelToolkit, "nvidia-container-toolkit"):
			found.Toolkit = pod
		case runs(&pod.Spec, labelDriver, "nvidia-driver"):
			found.Driver = pod
		}
	}
	return found
}

// IsPlugin reports whether a pod is the device plugin of NVIDIA's operator.
func IsPlugin(pod *corev1.PodSpec) bool { return runs(pod, labelPlugin, "nvidia-device-plugin") }

func runs(pod *corev1.PodSpec, label, container string) bool {
	return pod.NodeSelector[label] == on && slices.ContainsFunc(pod.Containers, func(c corev1.Container) bool { return strings.HasPrefix(c.Name, container) })
}

// Has reports whether a pod is one of them.
func (o *Operands) Has(pod *corev1.Pod) bool {
	return slices.Contains(o.Serving, gpupods.Name(pod)) || slices.Contains(o.Base, gpupods.Name(pod))
}

// Disruptive reports whether the node has a pod whose end takes a maintenance.
func (o *Operands) Disruptive() bool { return o.Toolkit != nil || o.Driver != nil }
