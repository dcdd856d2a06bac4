package scale

import (
	"crypto/sha256"
	"fmt"
	"maps"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
)

const (
	labelsPerNode = 80
	imagesPerNode = 50
	labelPool     = "example.com/pool"
)

// models are the real node's objects, from which all others are made.
type models struct {
	node              corev1.Node
	agent, controller corev1.Pod
	report            v1alpha1.Report
}

func nodeName(number int) string { return fmt.Sprintf("gpu-%05d", number) }

func digest(parts ...any) string { return fmt.Sprintf("%x", sha256.Sum256(fmt.Append(nil, parts...))) }

func uuid(parts ...any) string {
	hex := digest(parts...)
	return fmt.Sprintf("%s-%s-%s-%s-%s", hex[:8], hex[8:12], hex[12:16], hex[16:20], hex[20:32])
}

// newNode is as its kubelet would have registered it, with no GPU offered yet.
func (m *models) newNode(number int) *corev1.Node {
	name := nodeName(number)
	node := &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: name, Annotations: maps.Clone(m.node.Annotations)}, Status: *m.node.Status.DeepCopy()}
	delete(node.Annotations, v1alpha1.AnnotationReplacedLabels)
	node.Spec.ProviderID = "example://" + uuid(name)
	node.Labels = map[string]string{
		corev1.LabelHostname: name, corev1.LabelOSStable: "linux", corev1.LabelArchStable: "amd64", corev1.LabelTopologyZone: fmt.Sprint("zone-", number%3),
		labelPool: fmt.Sprint("pool-", number%10), "example.com/rack": fmt.Sprint("rack-", number/16), "example.com/serial": digest(name)[:12],
	}
	for i := 0; len(node.Labels) < labelsPerNode; i++ {
		node.Labels[fmt.Sprintf("feature.node.kubernetes.io/cpu-cpuid.FEATURE%02d", i)] = "true"
	}
	status := &node.Status
	status.Images, status.Conditions = nil, nil
	for i := range imagesPerNode {
		repository := fmt.Sprintf("registry.example.com/machine-learning/platform/training-and-serving/a-team-of-its-own/workload-%02d", i)
		status.Images = append(status.Images, corev1.ContainerImage{Names: []string{repository + "@sha256:" + digest(i), repository + ":v1.2.3-cuda13.0-ubuntu24.04"}, SizeBytes: 4 << 30})
	}
	for _, condition := range m.node.Status.Conditions {
		if condition.Type != v1alpha1.NodeConditionGPUsReady {
			status.Conditions = append(status.Conditions, condition)
		}
	}
	delete(status.Capacity, v1alpha1.ResourceGPU)
	delete(status.Allocatable, v1alpha1.ResourceGPU)
	status.NodeInfo.BootID = uuid(name, "boot")
	return node
}

func (m *models) newReport(gpuNode *v1alpha1.GPUNode) *v1alpha1.Report {
	report := m.report.DeepCopy()
	report.Agent.BootID, report.Agent.ObservedGeneration = uuid(gpuNode.Name, "boot"), gpuNode.Generation
	for i := range report.GPUs {
		report.GPUs[i].UUID = "GPU-" + uuid(gpuNode.Name, i)
	}
	return report
}

// podLike stands in for the controller manager and the scheduler.
func podLike(model *corev1.Pod, name, node string) *corev1.Pod {
	pod := &corev1.Pod{Spec: *model.Spec.DeepCopy(), ObjectMeta: metav1.ObjectMeta{
		Name: model.GenerateName + name, Namespace: model.Namespace, Labels: maps.Clone(model.Labels), OwnerReferences: model.DeepCopy().OwnerReferences,
	}}
	pod.Spec.NodeName, pod.Spec.Affinity = node, nil
	return pod
}

func plainPod(number int, node string) *corev1.Pod {
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("plain-", number), Namespace: metav1.NamespaceDefault, Labels: map[string]string{"app": "plain"}},
		Spec:       corev1.PodSpec{NodeName: node, Containers: []corev1.Container{{Name: "main", Image: "registry.example.com/plain:v1"}}},
	}
}
