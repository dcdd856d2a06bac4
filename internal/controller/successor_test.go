package controller

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
)

// podsOverTime lists the pods that there are so long after its start.
type podsOverTime struct {
	client.Reader
	start time.Time
	pods  func(after time.Duration) []corev1.Pod
}

func (p podsOverTime) List(_ context.Context, list client.ObjectList, _ ...client.ListOption) error {
	list.(*corev1.PodList).Items = p.pods(time.Since(p.start))
	return nil
}

func TestAControllerStaysUntilItsSuccessorIsReady(t *testing.T) {
	pod := func(name string, ready bool) corev1.Pod {
		pod := corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name}}
		if ready {
			pod.Status.Conditions = []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue}}
		}
		return pod
	}
	leaving, evicted := pod("leaving", true), pod("evicted", false)
	leaving.DeletionTimestamp, evicted.Status.Phase = new(metav1.Unix(1e9, 0)), corev1.PodFailed
	const never = time.Hour
	for name, c := range map[string]struct{ created, ready, stays time.Duration }{
		"a standby":                  {0, 0, 0},
		"a successor":                {time.Second, 18 * time.Second, 18 * time.Second},
		"a successor that is broken": {0, never, successorStart},
		"an uninstall":               {never, never, successorCreation},
	} {
		synctest.Test(t, func(t *testing.T) {
			live := podsOverTime{start: time.Now(), pods: func(after time.Duration) []corev1.Pod {
				pods := []corev1.Pod{pod("self", true), leaving, evicted}
				if after >= c.created {
					pods = append(pods, pod("next", after >= c.ready))
				}
				return pods
			}}
			if awaitSuccessor(t.Context(), live, v1alpha1.AppName, "self"); time.Since(live.start) != c.stays {
				t.Errorf("%s: it stayed for %s, want %s", name, time.Since(live.start), c.stays)
			}
		})
	}
}
