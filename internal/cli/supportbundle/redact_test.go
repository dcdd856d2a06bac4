package supportbundle

import (
	"encoding/json"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
)

func TestWhatAWebhookAddsToOurPodsIsLeftOut(t *testing.T) {
	pods := &corev1.PodList{Items: []corev1.Pod{{
		ObjectMeta: metav1.ObjectMeta{Labels: v1alpha1.ComponentLabels("agent"), Annotations: map[string]string{"vault": "secret"}},
		Spec: corev1.PodSpec{Containers: []corev1.Container{
			{Name: "agent", Args: []string{"-log-level=info"}, Env: []corev1.EnvVar{{Name: "HTTPS_PROXY", Value: "secret"}}},
			{Name: "sidecar", Args: []string{"--token=secret"}},
		}},
	}}}
	if err := redactObjects(pods); err != nil {
		t.Fatal(err)
	}
	got, err := json.Marshal(pods)
	if text := string(got); err != nil || strings.Contains(text, "secret") || !strings.Contains(text, "-log-level=info") || !strings.Contains(text, "HTTPS_PROXY") {
		t.Errorf("got %s (%v)", got, err)
	}
}
