//go:build e2e

package e2e

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/wait"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
)

const (
	queueLabel = "example.com/queue"
	// A queue starts with queueLength Jobs, and is then topped up to queueBacklog, which is more than any node has room for.
	queueLength  = 50
	queueBacklog = 16
)

// The queue suite's nodes.
const (
	eight = "eight" // 8 H100s
	four  = "four"  // 4 T4s on k3s, with no CDI and a driver of ours
)

var queueNodes = []string{eight + ":gpus=8xH100", four + ":gpus=4xT4,distro=k3s,containerd=1.7,driver=none,os=ubuntu22.04"}

// queue is a moving queue of Jobs for one node. Each has one GPU for 1 to 4 s, and is never tried again.
type queue struct {
	t         *testing.T
	name      string
	template  corev1.PodSpec
	submitted int
	stop      func()
	// reported has the Jobs that newlyLost has returned.
	reported map[string]bool
}

// startQueue returns once the first Jobs have succeeded. The resource may be v1alpha1.DRADriver. Edits apply to each Job's pod.
func startQueue(t *testing.T, node, resource string, edits ...func(*corev1.PodSpec)) *queue {
	t.Helper()
	q := &queue{t: t, name: "queue-" + strings.ToLower(rand.Text()[:6]), template: requesting(node, resource, 1, "").Spec, reported: map[string]bool{}}
	// The kubelet pulls one image at a time, which would set the queue's pace.
	q.template.RestartPolicy, q.template.Containers[0].ImagePullPolicy = corev1.RestartPolicyNever, corev1.PullIfNotPresent
	if resource == v1alpha1.DRADriver {
		apply(t, fmt.Sprintf(`{apiVersion: resource.k8s.io/v1, kind: ResourceClaimTemplate, metadata: {name: %s, namespace: default},
  spec: {spec: {devices: {requests: [{name: gpu, exactly: {deviceClassName: gpu.nvidia.com}}]}}}}`, q.name))
		q.template.ResourceClaims = []corev1.PodResourceClaim{{Name: "gpu", ResourceClaimTemplateName: &q.name}}
		q.template.Containers[0].Resources = corev1.ResourceRequirements{Claims: []corev1.ResourceClaim{{Name: "gpu"}}}
	}
	for _, edit := range edits {
		edit(&q.template)
	}

	ctx, cancel := context.WithCancel(context.Background())
	var submitter sync.WaitGroup
	submitter.Go(func() { wait.UntilWithContext(ctx, q.topUp, time.Second) })
	q.stop = func() { cancel(); submitter.Wait() }
	t.Cleanup(func() {
		q.stop()
		own := []client.DeleteAllOfOption{client.InNamespace(metav1.NamespaceDefault), client.MatchingLabels{queueLabel: q.name}}
		must(t, cluster.DeleteAllOf(context.Background(), &batchv1.Job{}, append(own, client.PropagationPolicy(metav1.DeletePropagationBackground))...))
		run(t, "kubectl", "delete", "pods", "--ignore-not-found", "-l", queueLabel+"="+q.name)
	})
	q.awaitProgress()
	return q
}

// topUp leaves whatever fails to its next call, as the API server may be away.
func (q *queue) topUp(ctx context.Context) {
	tally, err := q.tally(ctx)
	for unfinished := len(tally.unfinished); err == nil && (q.submitted < queueLength || unfinished < queueBacklog); unfinished++ {
		labels := map[string]string{queueLabel: q.name}
		job := &batchv1.Job{
			ObjectMeta: metav1.ObjectMeta{GenerateName: q.name + "-", Namespace: metav1.NamespaceDefault, Labels: labels},
			Spec:       batchv1.JobSpec{BackoffLimit: new(int32(0)), Template: corev1.PodTemplateSpec{ObjectMeta: metav1.ObjectMeta{Labels: labels}, Spec: *q.template.DeepCopy()}},
		}
		job.Spec.Template.Spec.Containers[0].Command = []string{"sh", "-ec", fmt.Sprintf("cuda-check; sleep %d; cuda-check", 1+q.submitted%4)}
		if err = cluster.Create(ctx, job); err == nil {
			q.submitted++
		}
	}
}

// queueTally names a queue's Jobs by how they stand.
type queueTally struct{ unfinished, succeeded, failed []string }

func (q *queue) tally(ctx context.Context) (tally queueTally, err error) {
	var jobs batchv1.JobList
	err = cluster.List(ctx, &jobs, client.InNamespace(metav1.NamespaceDefault), client.MatchingLabels{queueLabel: q.name})
	for i := range jobs.Items {
		switch job := &jobs.Items[i]; {
		case job.Status.Failed > 0:
			tally.failed = append(tally.failed, job.Name)
		case job.Status.Succeeded > 0:
			tally.succeeded = append(tally.succeeded, job.Name)
		default:
			tally.unfinished = append(tally.unfinished, job.Name)
		}
	}
	return tally, err
}

// awaitProgress returns once more Jobs have succeeded than can have been running when it was called.
func (q *queue) awaitProgress() {
	q.t.Helper()
	goal := 0
	eventually(q.t, func() error {
		tally, err := q.tally(q.t.Context())
		if err != nil {
			return err
		}
		if goal == 0 {
			var bound corev1.PodList
			if err := cluster.List(q.t.Context(), &bound, client.MatchingLabels{queueLabel: q.name}, client.MatchingFields{"status.phase": string(corev1.PodRunning)}); err != nil {
				return err
			}
			goal = len(tally.succeeded) + len(bound.Items) + 2
		}
		if len(tally.succeeded) < goal {
			return fmt.Errorf("%d Jobs have succeeded and %d failed, want %d to succeed", len(tally.succeeded), len(tally.failed), goal)
		}
		return nil
	})
}

// newlyLost says why each Job has failed that it has not told of before.
func (q *queue) newlyLost() (lost []string) {
	q.t.Helper()
	tally, err := q.tally(q.t.Context())
	must(q.t, err)
	for _, job := range tally.failed {
		if !q.reported[job] {
			q.reported[job] = true
			why := run(q.t, "kubectl", "get", "pods", "-l", batchv1.JobNameLabel+"="+job, "-o",
				"jsonpath={.items[*].status.reason} {.items[*].status.message} {.items[*].status.containerStatuses[*].state.terminated.exitCode}")
			lost = append(lost, job+": "+cmp.Or(why, "its pod was evicted, which gpuwright also does to one that the kubelet has rejected"))
		}
	}
	return lost
}

// wantNoneLost waits for the queue to move, and fails the test if a Job has failed since the last check.
func (q *queue) wantNoneLost(through string) {
	q.t.Helper()
	q.awaitProgress()
	if lost := q.newlyLost(); len(lost) > 0 {
		q.t.Errorf("%d Jobs failed through %s:\n%s", len(lost), through, strings.Join(lost, "\n"))
	}
}

// finish submits no more, and fails the test unless every Job that is left runs and succeeds.
func (q *queue) finish() {
	q.t.Helper()
	q.stop()
	// The patience is for each Job, since a slow machine takes long for them all.
	for left := q.submitted; left > 0; {
		eventually(q.t, func() error {
			tally, err := q.tally(q.t.Context())
			if err != nil || len(tally.unfinished) >= left {
				return errors.Join(err, fmt.Errorf("these Jobs have not ended: %s", tally.unfinished))
			}
			left = len(tally.unfinished)
			return nil
		})
	}
	if lost := q.newlyLost(); len(lost) > 0 {
		q.t.Errorf("%d Jobs failed:\n%s", len(lost), strings.Join(lost, "\n"))
	}
	q.t.Logf("%d of %d Jobs succeeded", q.submitted-len(q.reported), q.submitted)
}
