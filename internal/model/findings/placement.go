package findings

import (
	"cmp"
	"slices"
	"strings"

	"github.com/go-logr/logr"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/selection"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
)

// Untolerated returns a taint that keeps a pod off a node, or nil. Kubernetes' own taints are left out:
// they tell of the node's state, such as not being ready, and tolerating them is no cure.
func Untolerated(pod *corev1.PodSpec, node *corev1.Node) *corev1.Taint {
	for i := range node.Spec.Taints {
		taint := &node.Spec.Taints[i]
		if taint.Effect == corev1.TaintEffectPreferNoSchedule ||
			strings.HasPrefix(taint.Key, "node.kubernetes.io/") || strings.HasPrefix(taint.Key, "node.cloudprovider.kubernetes.io/") {
			continue
		}
		if !slices.ContainsFunc(pod.Tolerations, func(t corev1.Toleration) bool { return t.ToleratesTaint(logr.Discard(), taint, true) }) {
			return taint
		}
	}
	return nil
}

// OfPlacement says if a pod's selectors or tolerations leave it none of these nodes. With no nodes at all it says nothing.
func OfPlacement(who string, pod *corev1.PodSpec, nodes []corev1.Node) *v1alpha1.Finding {
	var finding *v1alpha1.Finding
	if len(nodes) > 0 {
		finding = New(v1alpha1.ReasonNoMatchingNode, "%s has a node selector or affinity that no node satisfies", who)
	}
	for i := range nodes {
		if !Selects(pod, &nodes[i]) {
			continue
		}
		taint := Untolerated(pod, &nodes[i])
		if taint == nil {
			return nil
		}
		finding = New(v1alpha1.ReasonTaintNotTolerated, "%s has no node to run on: it does not tolerate the taint %s of %s", who, taint.ToString(), nodes[i].Name)
	}
	return finding
}

// Selects reports whether a pod's node selector and affinity allow a node.
func Selects(pod *corev1.PodSpec, node *corev1.Node) bool {
	selected, _ := nodeaffinity.NewRequiredNodeAffinity(pod.NodeSelector, pod.Affinity).Match(node)
	return selected
}

// AgentSelector matches the nodes that the agent's pod is for, those that have been found to have no GPU included.
func AgentSelector(agent *corev1.PodSpec) labels.Selector {
	selector := labels.SelectorFromSet(agent.NodeSelector)
	affinity := cmp.Or(cmp.Or(agent.Affinity, &corev1.Affinity{}).NodeAffinity, &corev1.NodeAffinity{})
	for _, term := range cmp.Or(affinity.RequiredDuringSchedulingIgnoredDuringExecution, &corev1.NodeSelector{}).NodeSelectorTerms {
		for _, rule := range term.MatchExpressions {
			if excluded, err := labels.NewRequirement(rule.Key, selection.NotIn, rule.Values); err == nil && rule.Operator == corev1.NodeSelectorOpNotIn {
				selector = selector.Add(*excluded)
			}
		}
	}
	return selector
}
