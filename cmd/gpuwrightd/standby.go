package main

import (
	"context"
	"log/slog"
	"os"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/base/version"
	"github.com/gpuwright/gpuwright/internal/cluster/crds"
	"github.com/gpuwright/gpuwright/internal/model/findings"
)

const (
	standByPoll = 2 * time.Second
	// standByReminder is well within the hour for which events are kept.
	standByReminder = 10 * time.Minute
)

// chartMismatch reads no argument, which a chart of another release may word otherwise.
func chartMismatch() *v1alpha1.Finding {
	if chart := os.Getenv("CHART_VERSION"); chart != "" && chart != version.Version {
		return findings.New(v1alpha1.ReasonImageVersionMismatch, "The chart is of gpuwright %s and the image is of %s", chart, version.Version)
	}
	return nil
}

// standBy does nothing for as long as the parts are of different releases. To exit would be a crash loop, which hides
// its cause; a pod that is only never ready also keeps a rollout from replacing more of those that work.
func standBy(ctx context.Context, config *rest.Config, component string) error {
	cluster, err := client.New(config, client.Options{})
	if err != nil {
		return err
	}
	isController := component == v1alpha1.ComponentController
	var told time.Time
	for {
		obstacle := chartMismatch()
		if obstacle == nil && isController {
			if finding, usable := crds.OfCRDs(ctx, cluster, version.Version); !usable {
				obstacle = finding
			}
		}
		if obstacle == nil {
			return nil
		}
		if time.Since(told) > standByReminder {
			slog.Error("standing by", "reason", obstacle.Reason, "why", findings.Explain(obstacle).Message)
			// Agents may write no events, and have the controller's image.
			if !isController || announce(ctx, cluster, obstacle) == nil {
				told = time.Now()
			}
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(standByPoll):
		}
	}
}

// announce leaves an event on our own pod, where the CLI of every release looks for it.
func announce(ctx context.Context, cluster client.Client, obstacle *v1alpha1.Finding) error {
	pod, err := os.Hostname()
	if err != nil {
		return err
	}
	namespace, now := os.Getenv("POD_NAMESPACE"), metav1.Now()
	return cluster.Create(ctx, &corev1.Event{
		ObjectMeta:     metav1.ObjectMeta{GenerateName: pod + ".", Namespace: namespace},
		InvolvedObject: corev1.ObjectReference{APIVersion: "v1", Kind: "Pod", Namespace: namespace, Name: pod, UID: types.UID(os.Getenv("POD_UID"))},
		Type:           corev1.EventTypeWarning, Reason: string(obstacle.Reason), Message: obstacle.Evidence,
		Source: corev1.EventSource{Component: v1alpha1.ControllerName}, FirstTimestamp: now, LastTimestamp: now, Count: 1,
	})
}
