package nodemarks

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
)

// HasNoGPU reports whether a node was found to have no GPU in its present boot. Release 0.1.0 has stored the boot in the label itself.
func HasNoGPU(node *corev1.Node) bool {
	value, labeled := node.Labels[v1alpha1.LabelNoGPU]
	boot := node.Status.NodeInfo.BootID
	return labeled && (value == boot || node.Annotations[v1alpha1.AnnotationScannedBoot] == boot)
}

// MarkNoGPU keeps the agent off a node for its present boot.
func MarkNoGPU(node *corev1.Node) {
	metav1.SetMetaDataLabel(&node.ObjectMeta, v1alpha1.LabelNoGPU, "true")
	metav1.SetMetaDataAnnotation(&node.ObjectMeta, v1alpha1.AnnotationScannedBoot, node.Status.NodeInfo.BootID)
}

// UnmarkNoGPU lets the agent scan a node again.
func UnmarkNoGPU(node *corev1.Node) {
	delete(node.Labels, v1alpha1.LabelNoGPU)
	delete(node.Annotations, v1alpha1.AnnotationScannedBoot)
}
