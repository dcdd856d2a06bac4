package teardown

import (
	"context"
	"slices"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
)

// busyDriver is why a driver of ours, and all that it needs, outlasts an uninstall.
const busyDriver = "the node's driver is in use, and jobs depend on this; once those have ended, install and uninstall again"

// keepDrivers notes the pods that a GPUNode's agent still needs: to stop one would take the driver from under its jobs.
func (t *Teardown) keepDrivers(gpuNode *v1alpha1.GPUNode) {
	if managed := gpuNode.Status.ManagedDriver; managed != nil {
		t.neededDrivers = append(t.neededDrivers, managed.Pods...)
		t.driverKeptOn[gpuNode.Name] = true
	}
}

// removeDrivers deletes the driver pods that are known to be idle. After an earlier run there is no agent left to ask.
func (t *Teardown) removeDrivers(ctx context.Context) error {
	var sets appsv1.DaemonSetList
	if err := t.Client.List(ctx, &sets, client.InNamespace(t.Namespace), client.MatchingLabels(v1alpha1.ComponentLabels(v1alpha1.ComponentDriver))); err != nil {
		return err
	}
	for i := range sets.Items {
		set := &sets.Items[i]
		node := set.Annotations[v1alpha1.AnnotationNode]
		if slices.Contains(t.neededDrivers, set.Name) || !t.asked[node] {
			why := map[bool]string{true: busyDriver, false: "it may run a driver that is in use, and no agent has said otherwise; delete it once the node has no GPU jobs"}
			t.DriversKept = true
			t.Remaining = append(t.Remaining, Item{Node: node, What: "DaemonSet " + set.Name, Why: why[t.asked[node]], NeedsAction: true})
		} else if err := t.Remove(ctx, set); err != nil {
			return err
		}
	}
	if t.DryRun || t.DriversKept {
		return nil
	}
	return await(ctx, t.Patience, func() (bool, error) {
		pods, err := t.livePods(ctx, v1alpha1.ComponentDriver)
		return !slices.ContainsFunc(pods, func(pod corev1.Pod) bool { return pod.Status.Phase == corev1.PodRunning }), err
	})
}
