package nodemarks

import (
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
)

func isOurTaint(taint corev1.Taint) bool { return taint.Key == v1alpha1.TaintMaintenance }

// Tainted reports whether a Node has the taint.
func Tainted(node *corev1.Node) bool { return slices.ContainsFunc(node.Spec.Taints, isOurTaint) }

// SetTaint puts the taint on a Node, or takes it off.
func SetTaint(node *corev1.Node, wanted bool) {
	if !wanted {
		node.Spec.Taints = slices.DeleteFunc(node.Spec.Taints, isOurTaint)
	} else if !Tainted(node) {
		node.Spec.Taints = append(node.Spec.Taints, corev1.Taint{Key: v1alpha1.TaintMaintenance, Effect: corev1.TaintEffectNoSchedule})
	}
}
