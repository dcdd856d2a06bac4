// Package controller runs the cluster-wide half of gpuwright.
package controller

import (
	"context"
	"errors"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	ctrl "sigs.k8s.io/controller-runtime"
	"sigs.k8s.io/controller-runtime/pkg/cache"
	"sigs.k8s.io/controller-runtime/pkg/client"
	"sigs.k8s.io/controller-runtime/pkg/healthz"
	metrics "sigs.k8s.io/controller-runtime/pkg/metrics/server"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/controller/nodes"
	"github.com/gpuwright/gpuwright/internal/controller/policy"
)

// Config is what the chart tells the controller.
type Config struct {
	Namespace string
	// NodeSelector matches the nodes that the agent's DaemonSet covers.
	NodeSelector  labels.Selector
	HealthAddress string
}

// Run works until ctx ends.
func Run(ctx context.Context, restConfig *rest.Config, config Config) error {
	scheme := runtime.NewScheme()
	if err := errors.Join(corev1.AddToScheme(scheme), v1alpha1.AddToScheme(scheme)); err != nil {
		return err
	}
	restConfig.QPS = -1 // the API server's priority and fairness paces us
	manager, err := ctrl.NewManager(restConfig, ctrl.Options{
		Scheme:                        scheme,
		Metrics:                       metrics.Options{BindAddress: "0"},
		HealthProbeBindAddress:        config.HealthAddress,
		LeaderElection:                true,
		LeaderElectionID:              v1alpha1.AppName,
		LeaderElectionNamespace:       config.Namespace,
		LeaderElectionReleaseOnCancel: true,
		Cache: cache.Options{
			DefaultTransform: cache.TransformStripManagedFields(),
			ByObject: map[client.Object]cache.ByObject{
				&corev1.Node{}: {Transform: trim},
				&corev1.Pod{}: {
					Transform:  trim,
					Namespaces: map[string]cache.Config{config.Namespace: {}},
					Label:      labels.SelectorFromSet(v1alpha1.ComponentLabels(v1alpha1.ComponentAgent)),
				},
			},
		},
	})
	if err != nil {
		return err
	}
	nodeReconciler := &nodes.Reconciler{
		Client: manager.GetClient(), Recorder: manager.GetEventRecorder(v1alpha1.AppName), Selector: config.NodeSelector, Now: time.Now,
	}
	policyReconciler := &policy.Reconciler{Client: manager.GetClient()}
	if err := errors.Join(nodeReconciler.Register(ctx, manager), policyReconciler.Register(manager), manager.AddReadyzCheck("ping", healthz.Ping)); err != nil {
		return err
	}
	return manager.Start(ctx)
}
