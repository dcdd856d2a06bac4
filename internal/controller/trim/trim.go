// Package trim keeps the controller's caches small by dropping the fields that no reconciler reads.
// Cached objects must therefore be patched, never updated.
package trim

import (
	"maps"
	"slices"
	"strings"
	"unique"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
)

// Transform is a cache's transform. It may be given its own result again.
func Transform(object any) (any, error) {
	switch object := object.(type) {
	case *corev1.Node:
		trimNode(object)
	case *corev1.Pod:
		trimPod(object)
	case *v1alpha1.GPUNode:
		trimGPUNode(object)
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
	// All annotations stay, though we read few: a patch that removed the last would remove the whole map.
	node.Annotations = interned(whole.Annotations)
	info := &whole.Status.NodeInfo
	node.Status.NodeInfo = corev1.NodeSystemInfo{BootID: info.BootID, KubeletVersion: info.KubeletVersion, OSImage: info.OSImage}
	node.Status.Allocatable = whole.Status.Allocatable
	maps.DeleteFunc(node.Status.Allocatable, func(name corev1.ResourceName, _ resource.Quantity) bool {
		return !strings.Contains(string(name), "/") && name != corev1.ResourceEphemeralStorage
	})
	for _, condition := range whole.Status.Conditions {
		switch condition.Type {
		case corev1.NodeReady:
			node.Status.Conditions = append(node.Status.Conditions, corev1.NodeCondition{Type: corev1.NodeReady, Status: condition.Status})
		case v1alpha1.NodeConditionGPUsReady:
			node.Status.Conditions = append(node.Status.Conditions, condition)
		}
	}
}

func trimPod(pod *corev1.Pod) {
	whole := *pod
	*pod = corev1.Pod{ObjectMeta: trimMeta(&whole.ObjectMeta), Spec: corev1.PodSpec{NodeName: whole.Spec.NodeName}}
	for _, condition := range whole.Status.Conditions {
		if condition.Type == corev1.PodReady {
			pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: condition.Status}}
		}
	}
	for _, container := range whole.Status.ContainerStatuses {
		if container.State.Running == nil {
			pod.Status.ContainerStatuses = append(pod.Status.ContainerStatuses,
				corev1.ContainerStatus{State: container.State, LastTerminationState: container.LastTerminationState})
		}
	}
}

func trimGPUNode(gpuNode *v1alpha1.GPUNode) {
	gpuNode.ManagedFields, gpuNode.OwnerReferences = nil, nil
	status := &gpuNode.Status
	status.Kubelet, status.Injection, status.Capabilities, status.GPUDirect = nil, nil, nil, nil
	for i := range status.GPUs {
		gpu := &status.GPUs[i]
		gpu.Serial, gpu.VBIOS, gpu.Slowdowns, gpu.Test, gpu.Measured, gpu.NearestNIC, gpu.NUMANode = "", "", nil, nil, nil, nil, nil
	}
	// It only matters whether there are any.
	status.HostChanges = slices.Clone(status.HostChanges[:min(len(status.HostChanges), 1)])
}

func trimMeta(meta *metav1.ObjectMeta) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Name: meta.Name, Namespace: meta.Namespace, UID: meta.UID, ResourceVersion: meta.ResourceVersion, Labels: interned(meta.Labels),
		CreationTimestamp: meta.CreationTimestamp, DeletionTimestamp: meta.DeletionTimestamp,
	}
}

// interned shares the strings of labels, since a policy may select on any of them and most are the same on every node.
func interned(labels map[string]string) map[string]string {
	if labels == nil {
		return nil
	}
	shared := make(map[string]string, len(labels))
	for key, value := range labels {
		shared[unique.Make(key).Value()] = unique.Make(value).Value()
	}
	return shared
}
