package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/scheme"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/base/text"
	"github.com/gpuwright/gpuwright/internal/cluster/teardown"
)

// runUninstall is the chart's pre-delete hook. Helm shows what it prints.
func runUninstall(ctx context.Context, config *rest.Config, namespace string) error {
	kinds := runtime.NewScheme()
	if err := errors.Join(scheme.AddToScheme(kinds), v1alpha1.AddToScheme(kinds)); err != nil {
		return err
	}
	config.QPS = -1
	cluster, err := client.New(config, client.Options{Scheme: kinds})
	if err != nil {
		return err
	}
	// `helm template | kubectl apply` creates hooks along with all the rest, and that must not uninstall.
	var agents appsv1.DaemonSet
	if err := cluster.Get(ctx, client.ObjectKey{Namespace: namespace, Name: v1alpha1.AgentName}, &agents); client.IgnoreNotFound(err) != nil {
		return err
	} else if err == nil && agents.Annotations["meta.helm.sh/release-name"] == "" {
		slog.Warn("doing nothing, since Helm did not install this; use `gpuwright uninstall`")
		return nil
	}

	run := teardown.Teardown{Client: cluster, Namespace: namespace, Patience: teardown.DefaultPatience, Progress: func(message string) { slog.Debug(message) }}
	err = run.Run(ctx)
	for _, item := range run.Remaining {
		fmt.Println(text.Line(fmt.Sprintf("Left on %s: %s (%s)", item.Node, item.What, item.Why), 2000))
	}
	return err
}
