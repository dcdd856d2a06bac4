package podtest

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/image/layout"
	"github.com/gpuwright/gpuwright/internal/probe"
)

// pod meets PodSecurity's restricted level. It goes through the scheduler, or it could take a GPU promised to another pod.
func (t *Tester) pod(node string) *corev1.Pod {
	agent := t.Agent.Containers[0]
	return &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{GenerateName: "gpuwright-test-", Namespace: t.Namespace, Labels: v1alpha1.ComponentLabels("test")},
		Spec: corev1.PodSpec{
			RestartPolicy:                 corev1.RestartPolicyNever,
			ActiveDeadlineSeconds:         new(int64(t.Timeout.Seconds()) + 1),
			TerminationGracePeriodSeconds: new(int64(1)),
			AutomountServiceAccountToken:  new(false),
			ImagePullSecrets:              t.Agent.ImagePullSecrets,
			Tolerations:                   t.Agent.Tolerations,
			Affinity: &corev1.Affinity{NodeAffinity: &corev1.NodeAffinity{
				RequiredDuringSchedulingIgnoredDuringExecution: &corev1.NodeSelector{NodeSelectorTerms: []corev1.NodeSelectorTerm{{
					MatchFields: []corev1.NodeSelectorRequirement{{Key: metav1.ObjectNameField, Operator: corev1.NodeSelectorOpIn, Values: []string{node}}},
				}}},
			}},
			SecurityContext: &corev1.PodSecurityContext{
				RunAsNonRoot:   new(true),
				SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
			},
			Containers: []corev1.Container{{
				Name:                     "test",
				Image:                    agent.Image,
				ImagePullPolicy:          agent.ImagePullPolicy,
				Command:                  []string{layout.Probe, probe.CommandSelfTest, corev1.TerminationMessagePathDefault},
				TerminationMessagePolicy: corev1.TerminationMessageFallbackToLogsOnError,
				Resources:                corev1.ResourceRequirements{Limits: corev1.ResourceList{v1alpha1.ResourceGPU: resource.MustParse("1")}},
				SecurityContext: &corev1.SecurityContext{
					AllowPrivilegeEscalation: new(false),
					ReadOnlyRootFilesystem:   new(true),
					Capabilities:             &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
				},
			}},
		},
	}
}
