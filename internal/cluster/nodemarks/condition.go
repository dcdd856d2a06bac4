// Package nodemarks keeps gpuwright's condition, its taint and its mark for no GPU on a Node.
package nodemarks

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/model/findings"
)

func isOurCondition(condition corev1.NodeCondition) bool {
	return condition.Type == v1alpha1.NodeConditionGPUsReady
}

// HasCondition reports whether a Node has the condition.
func HasCondition(node *corev1.Node) bool {
	return slices.ContainsFunc(node.Status.Conditions, isOurCondition)
}

// NextCondition returns the condition that a Node should have, or nil if it has that.
func NextCondition(node *corev1.Node, outcome findings.Outcome, now time.Time) *corev1.NodeCondition {
	condition := &corev1.NodeCondition{
		Type: v1alpha1.NodeConditionGPUsReady, Status: corev1.ConditionStatus(outcome.State.Status()), Reason: string(outcome.Reason), Message: outcome.Message,
		LastHeartbeatTime: metav1.NewTime(now), LastTransitionTime: metav1.NewTime(now),
	}
	if at := slices.IndexFunc(node.Status.Conditions, isOurCondition); at >= 0 {
		before := node.Status.Conditions[at]
		if before.Reason == condition.Reason && before.Message == condition.Message {
			return nil
		}
		if before.Status == condition.Status {
			condition.LastTransitionTime = before.LastTransitionTime
		}
	}
	return condition
}

// SetCondition puts the condition on a Node, in the place of any earlier one.
func SetCondition(node *corev1.Node, condition *corev1.NodeCondition) {
	if at := slices.IndexFunc(node.Status.Conditions, isOurCondition); at >= 0 {
		node.Status.Conditions[at] = *condition
	} else {
		node.Status.Conditions = append(node.Status.Conditions, *condition)
	}
}

// RemoveCondition takes the condition off a Node that has it.
func RemoveCondition(ctx context.Context, cluster client.Client, node *corev1.Node) error {
	if !HasCondition(node) {
		return nil
	}
	wanted := node.DeepCopy()
	wanted.Status.Conditions = slices.DeleteFunc(wanted.Status.Conditions, isOurCondition)
	return cluster.Status().Patch(ctx, wanted, client.StrategicMergeFrom(node))
}
