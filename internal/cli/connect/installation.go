package connect

import (
	"context"
	"fmt"

	appsv1 "k8s.io/api/apps/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
)

// InstalledIn returns the namespace that has gpuwright's agents, or nothing. It also does for an account that may not look.
func (c *Cluster) InstalledIn(ctx context.Context) string {
	var agents appsv1.DaemonSetList
	if c.List(ctx, &agents, client.MatchingLabels(v1alpha1.ComponentLabels(v1alpha1.ComponentAgent))) != nil || len(agents.Items) == 0 {
		return ""
	}
	return agents.Items[0].Namespace
}

// CheckNamespace fails if gpuwright is in another namespace than the one that was named.
func (c *Cluster) CheckNamespace(ctx context.Context) error {
	if namespace := c.InstalledIn(ctx); namespace != "" && namespace != c.Namespace {
		return fmt.Errorf("gpuwright is already installed in namespace %s, and a cluster has only one: pass -n %[1]s", namespace)
	}
	return nil
}
