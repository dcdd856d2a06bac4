// Package compact keeps the controller's caches small. It drops the fields that no reconciler reads, shares what nodes have
// in common, and never holds more than a few whole objects at once. Cached objects must therefore be patched, never updated.
package compact

import (
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
)

// Trim is a cache's transform. It may be given its own result again. Nodes have to be read through Client.
func Trim(object any) (any, error) {
	switch object := object.(type) {
	case *corev1.Node:
		trimNode(object)
	case *corev1.Pod:
		trimPod(object)
	case *v1alpha1.GPUNode:
		trimRow(object)
	case *appsv1.DaemonSet:
		if object.ManagedFields = nil; object.Name != v1alpha1.AgentName {
			object.Spec = appsv1.DaemonSetSpec{}
		}
	case metav1.Object:
		object.SetManagedFields(nil)
	}
	return object, nil
}

// trimNode leaves little: a Node is mostly its list of images.
func trimNode(node *corev1.Node) {
	whole := *node
	*node = corev1.Node{ObjectMeta: trimMeta(&whole.ObjectMeta), Spec: corev1.NodeSpec{Taints: whole.Spec.Taints, ProviderID: whole.Spec.ProviderID}}
	// All annotations, though we read few: a patch that removed the last would remove the whole map.
	node.Labels, node.Annotations = fold(whole.Labels), annotationSets.share(whole.Annotations)
	info := &whole.Status.NodeInfo
	node.Status.NodeInfo = corev1.NodeSystemInfo{BootID: info.BootID, KubeletVersion: info.KubeletVersion, OSImage: info.OSImage}
	share(&node.Status.NodeInfo.KubeletVersion, &node.Status.NodeInfo.OSImage)
	extended := corev1.ResourceList{}
	for name, count := range whole.Status.Allocatable {
		if strings.Contains(string(name), "/") {
			extended[name] = count
		}
	}
	node.Status.Allocatable = resourceLists.share(extended)
	for _, condition := range whole.Status.Conditions {
		switch condition.Type {
		case corev1.NodeReady:
			node.Status.Conditions = append(node.Status.Conditions, corev1.NodeCondition{Type: corev1.NodeReady, Status: condition.Status})
		case v1alpha1.NodeConditionGPUsReady:
			condition.Type = v1alpha1.NodeConditionGPUsReady
			share(&condition.Reason, &condition.Message)
			node.Status.Conditions = append(node.Status.Conditions, condition)
		}
	}
}

func trimPod(pod *corev1.Pod) {
	whole := *pod
	*pod = corev1.Pod{ObjectMeta: trimMeta(&whole.ObjectMeta), Spec: corev1.PodSpec{NodeName: whole.Spec.NodeName}}
	pod.Labels = podLabelSets.share(whole.Labels)
	for _, condition := range whole.Status.Conditions {
		if condition.Type == corev1.PodReady {
			pod.Status.Conditions = podConditions.share([]corev1.PodCondition{{Type: corev1.PodReady, Status: condition.Status}})
		}
	}
	for _, container := range whole.Status.ContainerStatuses {
		if container.State.Running == nil {
			pod.Status.ContainerStatuses = append(pod.Status.ContainerStatuses,
				corev1.ContainerStatus{State: container.State, LastTerminationState: container.LastTerminationState})
		}
	}
}

func trimRow(row *v1alpha1.GPUNode) {
	row.TypeMeta, row.ManagedFields, row.OwnerReferences = metav1.TypeMeta{}, nil, nil
	row.Status.Registered = registeredLists.share(row.Status.Registered)
	row.Spec.GPUs = ruleLists.share(row.Spec.GPUs)
	status := &row.Status
	status.Kubelet, status.Injection = nil, nil
	// It only matters whether there are any.
	status.HostChanges = make([]v1alpha1.HostChange, min(len(status.HostChanges), 1))
	status.Platform, status.Runtime, status.Driver = platforms.share(status.Platform), runtimes.share(status.Runtime), drivers.share(status.Driver)
	for i := range status.Conditions {
		share(&status.Conditions[i].Reason, &status.Conditions[i].Message)
	}
	// A decoder leaves room for more.
	status.GPUs = append([]v1alpha1.GPU(nil), status.GPUs...)
	for i := range status.GPUs {
		gpu := &status.GPUs[i]
		share(&gpu.PCIAddress, &gpu.PCIDeviceID, &gpu.PCIClass, &gpu.Product, &gpu.ComputeCapability, (*string)(&gpu.State), (*string)(&gpu.CUDACheck))
		gpu.NUMANode = numaNodes.share(gpu.NUMANode)
	}
}

func trimMeta(meta *metav1.ObjectMeta) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Name: meta.Name, Namespace: meta.Namespace, UID: meta.UID, ResourceVersion: meta.ResourceVersion,
		CreationTimestamp: meta.CreationTimestamp, DeletionTimestamp: meta.DeletionTimestamp,
	}
}
