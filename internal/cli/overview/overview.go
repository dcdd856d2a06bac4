// Package overview gathers the state of an installation for the CLI.
package overview

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/base/version"
	"github.com/gpuwright/gpuwright/internal/cluster/apiclient"
	"github.com/gpuwright/gpuwright/internal/cluster/nodemarks"
	"github.com/gpuwright/gpuwright/internal/model/acceptance"
	"github.com/gpuwright/gpuwright/internal/model/distro"
	"github.com/gpuwright/gpuwright/internal/model/findings"
	"github.com/gpuwright/gpuwright/internal/model/policy"
	"github.com/gpuwright/gpuwright/internal/model/progress"
	"github.com/gpuwright/gpuwright/internal/model/readiness"
)

// Overview is what `gpuwright status -o json` prints.
type Overview struct {
	// Ready is true when nothing is waited for and nothing is wrong.
	Ready     bool   `json:"ready"`
	Version   string `json:"version"`
	Namespace string `json:"namespace"`
	Image     string `json:"image"`
	// Problems concern the installation as a whole.
	Problems []findings.Outcome `json:"problems"`
	Nodes    []Node             `json:"nodes"`
	// Rollouts are the changes that some nodes have yet to make.
	Rollouts []progress.Rollout `json:"rollouts"`

	// AgentPod says how the nodes get our image.
	AgentPod *corev1.PodSpec `json:"-"`
}

// Node is one GPUNode.
type Node struct {
	Name string `json:"name"`
	findings.Outcome
	// Findings are what the outcome need not mention: bad cards, and warnings.
	Findings     []findings.Outcome `json:"findings,omitempty"`
	Distribution string             `json:"distribution,omitempty"`
	Summary      *v1alpha1.Summary  `json:"summary,omitempty"`
	v1alpha1.Report
}

// Fine reports whether the node needs neither time nor attention.
func (n *Node) Fine() bool {
	return n.inService() && !n.changing() && !slices.ContainsFunc(n.Findings, func(f findings.Outcome) bool { return f.State == findings.Failed })
}

// changing reports whether the node has yet to make a change that a policy asks for, apart from the driver's, which Rollouts follow.
func (n *Node) changing() bool {
	return n.Rearranging() || n.RuntimeChange.In(v1alpha1.MaintenanceRequested, v1alpha1.MaintenanceDraining, v1alpha1.MaintenanceWorking)
}

func (n *Node) inService() bool {
	return n.Reason == v1alpha1.ReasonLeftToNVIDIA || (n.State == findings.Ready || n.State == findings.Disabled) && n.Count(v1alpha1.GPUUnhealthy) == 0
}

// Node returns the GPUNode of this name, or nil.
func (o *Overview) Node(name string) *Node {
	if at, found := slices.BinarySearchFunc(o.Nodes, name, func(n Node, name string) int { return strings.Compare(n.Name, name) }); found {
		return &o.Nodes[at]
	}
	return nil
}

// ErrNotInstalled is returned for a namespace without gpuwright's agents.
var ErrNotInstalled = errors.New("gpuwright is not installed")

func findAgent(ctx context.Context, reader client.Reader, namespace string) (*appsv1.DaemonSet, error) {
	agent := &appsv1.DaemonSet{}
	err := reader.Get(ctx, client.ObjectKey{Namespace: namespace, Name: v1alpha1.AgentName}, agent)
	if apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("%w in namespace %s: run `gpuwright install`, or name its namespace with -n", ErrNotInstalled, namespace)
	}
	return agent, err
}

// Collect reads the cluster once.
func Collect(ctx context.Context, reader client.Reader, namespace string) (*Overview, error) {
	agent, err := findAgent(ctx, reader, namespace)
	if err != nil {
		return nil, err
	}
	overview := &Overview{
		Version: agent.Labels[labelVersion], Namespace: namespace, Image: agent.Spec.Template.Spec.Containers[0].Image,
		Nodes: []Node{}, AgentPod: &agent.Spec.Template.Spec,
	}
	// GPUNodes are read first: a node loses its GPUNode only after it has been labeled.
	var gpuNodes v1alpha1.GPUNodeList
	if err := reader.List(ctx, &gpuNodes); apiclient.IgnoreAbsent(err) != nil {
		return nil, err
	}
	var nodes corev1.NodeList
	if err := reader.List(ctx, &nodes); err != nil {
		return nil, err
	}
	if overview.Problems, err = workloadProblems(ctx, reader, agent, nodes.Items); err != nil {
		return nil, err
	}
	// Another release may read policies in another way, and an account may not be allowed to read them.
	var policies v1alpha1.GPUPolicyList
	canCompare := overview.Version == version.Version && reader.List(ctx, &policies) == nil
	set := policy.NewSet(policies.Items)
	covered := findings.AgentSelector(&agent.Spec.Template.Spec)
	byName := map[string]*v1alpha1.GPUNode{}
	for i := range gpuNodes.Items {
		byName[gpuNodes.Items[i].Name] = &gpuNodes.Items[i]
	}
	overview.Rollouts = progress.Rollouts(slices.Collect(maps.Values(byName)))
	for i := range nodes.Items {
		if node := &nodes.Items[i]; covered.Matches(labels.Set(node.Labels)) && !nodemarks.HasNoGPU(node) {
			gpuNode := byName[node.Name]
			described := describeNode(node, gpuNode)
			if canCompare && (described.State == findings.Ready || described.State == findings.Disabled) {
				if resolved := set.ResolveFor(node, gpuNode); !resolved.HasReached(gpuNode) {
					described.Outcome = findings.Explain(findings.New(v1alpha1.ReasonWaitingForAgent, "Waiting for the controller to pass on a policy change"))
				} else if lag := readiness.Unadvertised(node, gpuNode); lag != nil && described.State == findings.Ready {
					// The verdict is about an earlier report, as in the moment after a change has ended.
					described.Outcome = findings.Explain(lag)
				}
			}
			overview.Nodes = append(overview.Nodes, described)
		}
	}
	slices.SortFunc(overview.Nodes, func(a, b Node) int { return strings.Compare(a.Name, b.Name) })
	for _, slow := range acceptance.Stragglers(gpuNodes.Items) {
		if node := overview.Node(slow.Node); node != nil && slow.GPU.State == v1alpha1.GPUHealthy {
			gpu := v1alpha1.GPU{Index: slow.GPU.Index, PCIAddress: slow.GPU.PCIAddress, Problem: findings.New(v1alpha1.ReasonGPUStraggles, "%s", slow.Message)}
			node.Findings = append(node.Findings, findings.Explain(findings.OfGPU(&gpu)).OnNode(node.Name))
		}
	}
	overview.Ready = len(overview.Problems)+len(overview.Rollouts) == 0 && !slices.ContainsFunc(overview.Nodes, func(n Node) bool { return !n.Fine() })
	return overview, nil
}

// ApartFromMaintenance has Ready speak of the installation alone. A rollout can take days, and is none of an install's doing.
func (o *Overview) ApartFromMaintenance() {
	o.Ready = len(o.Problems) == 0 && !slices.ContainsFunc(o.Nodes, func(n Node) bool {
		return !n.inService() && n.Withholding() == nil && !n.changing()
	})
}

// describeNode takes the controller's verdict, unless that is plainly about an earlier spec or boot.
func describeNode(node *corev1.Node, gpuNode *v1alpha1.GPUNode) Node {
	described := Node{Name: node.Name, Outcome: findings.Explain(findings.New(v1alpha1.ReasonWaitingForAgent, "Waiting for the node to be examined"))}
	if gpuNode == nil {
		return described
	}
	described.Summary, described.Report, described.Distribution = gpuNode.Status.Summary, gpuNode.Status.Report, distro.OfNode(node, &gpuNode.Status.Report)
	conditions := &gpuNode.Status.ExplainedConditions
	earlierBoot := !readiness.ReportIsCurrent(node, gpuNode)
	if ready, generation := findings.OfCondition(conditions, v1alpha1.ConditionReady); generation == gpuNode.Generation && (ready.State != findings.Ready || !earlierBoot) {
		described.Outcome = ready
	}
	if !findings.NodeReady(node) { // the controller may have gone down with it
		described.Outcome = findings.Explain(readiness.NodeDown())
	}
	for _, finding := range findings.SideFindings(&gpuNode.Status.Report) {
		if outcome := findings.Explain(finding, described.Distribution).OnNode(node.Name).UnderPolicies(); outcome != described.Outcome {
			described.Findings = append(described.Findings, outcome)
		}
	}
	if broken, _ := findings.OfCondition(conditions, v1alpha1.ConditionRuntimeClassBroken); broken.Reason != "" {
		described.Findings = append(described.Findings, broken)
	}
	if due, generation := findings.OfCondition(conditions, v1alpha1.ConditionMaintenanceDue); generation == gpuNode.Generation {
		described.Findings = append(described.Findings, due)
	}
	return described
}
