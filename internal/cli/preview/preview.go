// Package preview works out what a change to the GPUPolicies would disrupt, with the controller's own code.
package preview

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/cluster/gpupods"
	"github.com/gpuwright/gpuwright/internal/model/driverimage"
	"github.com/gpuwright/gpuwright/internal/model/findings"
	"github.com/gpuwright/gpuwright/internal/model/policy"
)

// Preview is what `gpuwright preview -o json` prints.
type Preview struct {
	// Nodes are those on which something would happen, or fail to.
	Nodes     []Node `json:"nodes"`
	Unchanged int    `json:"unchanged"`
}

// Node is what would happen on one node.
type Node struct {
	Name string `json:"name"`
	// Driver is set if the driver would be reloaded, which takes the node's GPUs out of service.
	Driver *DriverChange `json:"driver,omitempty"`
	// Hide and Offer are the indices of GPUs. Neither disturbs a pod.
	Hide  []int32 `json:"hide,omitempty"`
	Offer []int32 `json:"offer,omitempty"`
	// Reshare has the GPUs that would be offered in another way, once the pods that have them have gone.
	Reshare []int32 `json:"reshare,omitempty"`
	// MIG is set if the rules for some GPUs' layouts would change.
	MIG *MIGChange `json:"mig,omitempty"`
	// Problem is why the node could not do as the policies ask.
	Problem *findings.Outcome `json:"problem,omitempty"`
}

// DriverChange is a maintenance that would follow.
type DriverChange struct {
	From  string             `json:"from"`
	To    string             `json:"to"`
	Drain v1alpha1.DrainMode `json:"drain"`
	// Pods would be evicted or waited for.
	Pods []Pod `json:"pods"`
}

// MIGChange is a maintenance that would follow, unless the cards have those layouts already, or cannot have them.
type MIGChange struct {
	Indices []int32            `json:"indices"`
	Drain   v1alpha1.DrainMode `json:"drain"`
	// Pods are all of the node's GPU pods. Only those that have one of these GPUs would be evicted or waited for.
	Pods []Pod `json:"pods"`
}

// Pod is one that has a GPU.
type Pod struct {
	Name string `json:"name"`
	// Bare is true if no controller would replace it.
	Bare bool `json:"bare,omitempty"`
}

// Of previews the applying of some policies and the deleting of others. It changes nothing.
func Of(ctx context.Context, cluster client.Client, apply []v1alpha1.GPUPolicy, remove []string) (*Preview, error) {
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
		drop(apply[i].Name)
		after = append(after, apply[i])
	}
	set := policy.NewSet(after)
	if err := set.Invalid(apply); err != nil {
		return nil, err
	}
	pods, err := gpupods.GPUPods(ctx, cluster, "")
	return compare(set, nodes.Items, gpuNodes.Items, pods), err
}

func compare(set policy.Set, nodes []corev1.Node, gpuNodes []v1alpha1.GPUNode, pods []corev1.Pod) *Preview {
	nodeNamed, podsOn := map[string]*corev1.Node{}, map[string][]Pod{}
	for i := range nodes {
		nodeNamed[nodes[i].Name] = &nodes[i]
	}
	for i := range pods {
		pod := &pods[i]
		podsOn[pod.Spec.NodeName] = append(podsOn[pod.Spec.NodeName], Pod{gpupods.Name(pod), metav1.GetControllerOf(pod) == nil})
	}
	preview := &Preview{Nodes: []Node{}}
	for i := range gpuNodes {
		gpuNode, node := &gpuNodes[i], nodeNamed[gpuNodes[i].Name]
		if node == nil || len(gpuNode.Status.GPUs) == 0 {
			continue
		}
		if effect := effectOn(node, gpuNode, set.ResolveFor(node, gpuNode), podsOn[node.Name]); effect != nil {
			preview.Nodes = append(preview.Nodes, *effect)
		} else {
			preview.Unchanged++
		}
	}
	return preview
}

func effectOn(node *corev1.Node, gpuNode *v1alpha1.GPUNode, resolved policy.Resolved, pods []Pod) *Node {
	effect, report, drain := &Node{Name: node.Name}, &gpuNode.Status.Report, cmp.Or(resolved.Maintenance.Drain, v1alpha1.DrainEvict)
	switched := (resolved.Spec.Allocation == v1alpha1.AllocationDRA) != (report.DRA != nil)
	for i := range report.GPUs {
		gpu := &report.GPUs[i]
		if hidden, was := gpu.HiddenBy(resolved.Spec.GPUs), gpu.State == v1alpha1.GPUHidden; hidden && !was {
			effect.Hide = append(effect.Hide, gpu.Index)
		} else if was && !hidden {
			effect.Offer = append(effect.Offer, gpu.Index)
		}
		switch before, after := gpu.RuleOf(gpuNode.Spec.GPUs), gpu.RuleOf(resolved.Spec.GPUs); {
		case after.Hidden:
		case changesLayout(gpu, &before, &after, report.Refusal == nil && !report.Rearranging()):
			effect.MIG = cmp.Or(effect.MIG, &MIGChange{Drain: resolved.MIGDrain(), Pods: append([]Pod{}, pods...)})
			effect.MIG.Indices = append(effect.MIG.Indices, gpu.Index)
		case switched || !reflect.DeepEqual(gpu.Offer, after.Offer()):
			effect.Reshare = append(effect.Reshare, gpu.Index)
		}
	}
	switch intent := driverimage.Intend(&resolved.Driver, node, report); {
	case intent.Disrupts(report) && !policy.SkipsDriverChanges(node.Labels):
		effect.Driver = &DriverChange{
			From: report.ManagedDriver.Version, To: intent.Image.Choice.Version,
			Drain: drain, Pods: append([]Pod{}, pods...),
		}
	case intent.Obstacle != nil && intent.Obstacle.Reason == v1alpha1.ReasonDriverUnavailable:
		effect.Problem = new(findings.Explain(intent.Obstacle))
	case len(effect.Hide)+len(effect.Offer)+len(effect.Reshare) == 0 && effect.MIG == nil:
		return nil
	}
	return effect
}

// changesLayout goes by what the card has. Only a named layout cannot be counted from here, and is taken to change unless the card follows it already.
func changesLayout(gpu *v1alpha1.GPU, before, after *v1alpha1.GPURule, followsBefore bool) bool {
	switch {
	case after.MIGLayout == v1alpha1.MIGLayoutExisting:
		return false
	case after.MIGLayout == v1alpha1.MIGLayoutDisabled:
		return gpu.Offer.MIG != "" || gpu.HasProblem(v1alpha1.ReasonMIGEnabled)
	case after.MIGLayout != "":
		return !followsBefore || before.MIGLayout != after.MIGLayout
	case len(after.MIG) == 0:
		return gpu.Offer.MIG != "" && (!followsBefore || before.MIGLayout != v1alpha1.MIGLayoutExisting)
	}
	has := map[string]int32{}
	for _, device := range gpu.MIGDevices {
		has[device.Profile]++
	}
	return !maps.Equal(has, after.MIG)
}
