// Package preview works out what a change to the GPUPolicies would disrupt, with the controller's own code.
package preview

import (
	"context"
	"errors"
	"fmt"
	"math"
	"reflect"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/cli/connect"
	"github.com/gpuwright/gpuwright/internal/model/budget"
	"github.com/gpuwright/gpuwright/internal/model/findings"
	"github.com/gpuwright/gpuwright/internal/model/policy"
)

// Preview is what `gpuwright preview -o json` prints.
type Preview struct {
	// Nodes are those on which something would happen, or fail to.
	Nodes     []Node `json:"nodes"`
	Unchanged int    `json:"unchanged"`
	// Unmatched names the given policies that match no GPU node.
	Unmatched []string `json:"unmatched,omitempty"`
}

// Node is what would happen on one node.
type Node struct {
	Name string `json:"name"`
	// Operations are the maintenances that would follow, in order.
	Operations []Operation `json:"operations,omitempty"`
	// Hide and Offer are the indices of GPUs. Neither disturbs a pod.
	Hide  []int32 `json:"hide,omitempty"`
	Offer []int32 `json:"offer,omitempty"`
	// Reshare has the GPUs that would be offered in another way, once the pods that have them have gone.
	Reshare []int32 `json:"reshare,omitempty"`
	// OfferChanges says how, for each group of them that changes alike.
	OfferChanges []OfferChange `json:"offerChanges,omitempty"`
	// Problems are why the node could not do as the policies ask.
	Problems []findings.Outcome `json:"problems,omitempty"`
}

// OfferChange is how some GPUs are offered, before and after.
type OfferChange struct {
	GPUs []int32 `json:"gpus"`
	From string  `json:"from"`
	To   string  `json:"to"`
}

// Operation is a maintenance that would follow.
type Operation struct {
	Kind string `json:"kind"`
	// Summary is a sentence, such as "Changes driver 580.178.04 to 595.91.07."
	Summary string `json:"summary"`
	// WholeNode is true if all of the node's GPUs would be out of service, and GPUs has the indices if only some would.
	WholeNode bool    `json:"wholeNode,omitempty"`
	GPUs      []int32 `json:"gpus,omitempty"`
	// Waits says what keeps it from starting as soon as the budget allows.
	Waits string `json:"waits,omitempty"`
	Pods  []Pod  `json:"pods"`
}

// Of previews the applying of some policies and the deleting of others. It changes nothing.
func Of(ctx context.Context, cluster *connect.Cluster, apply []v1alpha1.GPUPolicy, remove []string) (*Preview, error) {
	var policies v1alpha1.GPUPolicyList
	var gpuNodes v1alpha1.GPUNodeList
	var nodes corev1.NodeList
	if err := errors.Join(cluster.List(ctx, &policies), cluster.List(ctx, &gpuNodes), cluster.List(ctx, &nodes)); err != nil {
		return nil, err
	}
	after := policies.Items
	drop := func(name string) (found bool) {
		before := len(after)
		after = slices.DeleteFunc(after, func(p v1alpha1.GPUPolicy) bool { return p.Name == name })
		return len(after) < before
	}
	for _, name := range remove {
		if !drop(name) {
			return nil, fmt.Errorf("there is no GPUPolicy %q to delete: `kubectl get gpupolicies` lists them", name)
		}
	}
	for i := range apply {
		if err := validate(ctx, cluster, &apply[i]); err != nil {
			return nil, err
		}
		// An apply keeps an annotation that its file lacks.
		if at := slices.IndexFunc(after, func(p v1alpha1.GPUPolicy) bool { return p.Name == apply[i].Name }); at >= 0 && !metav1.HasAnnotation(apply[i].ObjectMeta, v1alpha1.AnnotationRetry) {
			metav1.SetMetaDataAnnotation(&apply[i].ObjectMeta, v1alpha1.AnnotationRetry, after[at].Annotations[v1alpha1.AnnotationRetry])
		}
		drop(apply[i].Name)
		after = append(after, apply[i])
	}
	set := policy.NewSet(after)
	if err := set.Invalid(apply); err != nil {
		return nil, err
	}
	nodeNamed := map[string]*corev1.Node{}
	for i := range nodes.Items {
		nodeNamed[nodes.Items[i].Name] = &nodes.Items[i]
	}
	preview, drains := &Preview{Nodes: []Node{}}, []drain(nil)
	var matchable []policy.Node
	for i := range gpuNodes.Items {
		gpuNode, node := &gpuNodes.Items[i], nodeNamed[gpuNodes.Items[i].Name]
		if node == nil || len(gpuNode.Status.GPUs) == 0 {
			continue
		}
		matchable = append(matchable, policy.NewNode(node.Labels, gpuNode))
		effect, its := effectOn(node, gpuNode, new(set.ResolveFor(node, gpuNode)), time.Now())
		if reflect.DeepEqual(effect, Node{Name: node.Name}) {
			preview.Unchanged++
			continue
		}
		preview.Nodes, drains = append(preview.Nodes, effect), append(drains, its...)
	}
	for i := range apply {
		if set.Status(apply[i].Name, matchable).MatchedNodes == 0 {
			preview.Unmatched = append(preview.Unmatched, apply[i].Name)
		}
	}
	return preview, findPods(ctx, cluster, drains)
}

// effectOn leaves the operations' pods to be found, from the drains that it returns.
func effectOn(node *corev1.Node, gpuNode *v1alpha1.GPUNode, resolved *policy.Resolved, now time.Time) (effect Node, drains []drain) {
	f := newForecast(node, gpuNode, resolved)
	effect = f.effect
	preconditions := budget.Preconditions{GPUNode: gpuNode, Resolved: resolved, ClusterLimit: math.MaxInt, Now: now}
	for i, op := range f.operations {
		if obstacle, _ := preconditions.Obstacle(op); obstacle != nil {
			effect.Operations[i].Waits = obstacle.Evidence
		}
		drains = append(drains, drain{node.Name, op.Reach(), resolved.DrainRules(op.Kind), &effect.Operations[i]})
	}
	return effect, drains
}
