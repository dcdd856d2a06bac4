package gpulabels

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

const (
	pciFeature = "pci-10de.present"
	// PCIPresent is Node Feature Discovery's label for a node with a card of NVIDIA's. Charts select on it.
	PCIPresent = "feature.node.kubernetes.io/" + pciFeature
	// annotationNFDLabels lists the labels that NFD keeps, without their default prefix.
	annotationNFDLabels = "nfd.node.kubernetes.io/feature-labels"
	annotationAdded     = "gpuwright.io/added-pci-label"
)

// addPCILabel leaves a label that is there, whoever has set it.
func addPCILabel(node *metav1.ObjectMeta) {
	if !metav1.HasLabel(*node, PCIPresent) {
		metav1.SetMetaDataLabel(node, PCIPresent, "true")
		metav1.SetMetaDataAnnotation(node, annotationAdded, "true")
	}
}

// removePCILabel leaves a label that we did not add, or that NFD has taken up since.
func removePCILabel(node *metav1.ObjectMeta) {
	if metav1.HasAnnotation(*node, annotationAdded) && !slices.Contains(strings.Split(node.Annotations[annotationNFDLabels], ","), pciFeature) {
		delete(node.Labels, PCIPresent)
	}
	delete(node.Annotations, annotationAdded)
}
