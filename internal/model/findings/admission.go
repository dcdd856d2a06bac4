package findings

import (
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
)

// EventFailedCreate is the reason of the event by which a DaemonSet says that a pod was refused. It has no condition for that.
const EventFailedCreate = "FailedCreate"

// refusals knows each admission step by its words, since they all give the same status code.
// Those with no reason pass by themselves within moments of an install.
var refusals = []struct {
	words  string
	reason v1alpha1.Reason
}{
	{"disallowed by cluster policy", v1alpha1.ReasonPrivilegedDisallowed},
	{"violates PodSecurity", v1alpha1.ReasonPodSecurityRefused},
	{"security context constraint", v1alpha1.ReasonSCCMissing},
	{"exceeded quota", v1alpha1.ReasonQuotaExceeded},
	{"failed quota", v1alpha1.ReasonQuotaExceeded},
	{"insufficient quota", v1alpha1.ReasonQuotaExceeded},
	{"status unknown for quota", ""},
	{"error looking up service account", ""},
	{"", v1alpha1.ReasonAdmissionRefused},
}

// OfRefusal explains the API server's refusal of something, such as "The agent's pod". It is nil for a passing one.
func OfRefusal(what, message string) *v1alpha1.Finding {
	for _, refusal := range refusals {
		switch {
		case !strings.Contains(message, refusal.words):
			continue
		case refusal.reason == "":
			return nil
		case refusal.reason == v1alpha1.ReasonPrivilegedDisallowed:
			return New(refusal.reason, "The API server runs with --allow-privileged=false, and the agent has to be privileged")
		}
		return New(refusal.reason, "%s is refused: %s", what, strings.TrimPrefix(message, "Error creating: "))
	}
	return nil
}

// OfAgents returns why the DaemonSet cannot create pods, or nil. A refusal is over once a later pod exists.
func OfAgents(agents *appsv1.DaemonSet, events []corev1.Event, pods []corev1.Pod) *v1alpha1.Finding {
	var since metav1.Time
	for i := range pods {
		if created := pods[i].CreationTimestamp; since.Before(&created) {
			since = created
		}
	}
	var finding *v1alpha1.Finding
	for i := range events {
		event := &events[i]
		if event.Reason != EventFailedCreate || event.InvolvedObject.UID != agents.UID || event.LastTimestamp.Before(&since) {
			continue
		}
		if refusal := OfRefusal("The agent's pod", event.Message); refusal != nil {
			since, finding = event.LastTimestamp, refusal
		}
	}
	return finding
}
