// Package overview gathers the state of an installation for the CLI.
package overview

import (
	"context"
	"fmt"
	"slices"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/meta"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/diagnose"
)

// Overview is what `gpuwright status -o json` prints.
type Overview struct {
	// Ready is true when nothing is waited for and nothing is wrong.
	Ready     bool   `json:"ready"`
	Version   string `json:"version"`
	Namespace string `json:"namespace"`
	Image     string `json:"image"`
	// Problems concern the installation as a whole.
	Problems []Outcome `json:"problems"`
	Nodes    []Node    `json:"nodes"`

	// AgentPod says how the nodes get our image.
	AgentPod *corev1.PodSpec `json:"-"`
}

// Outcome is a finding in words.
type Outcome struct {
	State   diagnose.State  `json:"state"`
	Reason  v1alpha1.Reason `json:"reason"`
	Message string          `json:"message"`
}

func outcomeOf(finding *v1alpha1.Finding) Outcome {
	return Outcome{diagnose.StateOf(finding.Reason), finding.Reason, diagnose.Message(finding)}
}

// Node is one row.
type Node struct {
	Name string `json:"name"`
	Outcome
	Summary *v1alpha1.Summary `json:"summary,omitempty"`
	v1alpha1.Report
}

// Fine reports whether the node needs neither time nor attention.
func (n *Node) Fine() bool {
	return (n.State == diagnose.Ready || n.State == diagnose.Disabled) && n.Count(v1alpha1.GPUUnhealthy) == 0
}

func findAgent(ctx context.Context, reader client.Reader, namespace string) (*appsv1.DaemonSet, error) {
	agent := &appsv1.DaemonSet{}
	err := reader.Get(ctx, client.ObjectKey{Namespace: namespace, Name: "gpuwright-agent"}, agent)
	if apierrors.IsNotFound(err) {
		return nil, fmt.Errorf("gpuwright is not installed in namespace %s: run `gpuwright install`, or name its namespace with -n", namespace)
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
		Version: agent.Labels["app.kubernetes.io/version"], Namespace: namespace, Image: agent.Spec.Template.Spec.Containers[0].Image,
		Nodes: []Node{}, AgentPod: &agent.Spec.Template.Spec,
	}
	if overview.Problems, err = workloadProblems(ctx, reader, agent); err != nil {
		return nil, err
	}

	// Rows are read first: a node loses its row only after it has been labeled.
	var rows v1alpha1.GPUNodeList
	if err := reader.List(ctx, &rows); err != nil && !meta.IsNoMatchError(err) && !apierrors.IsNotFound(err) {
		return nil, err
	}
	var nodes corev1.NodeList
	if err := reader.List(ctx, &nodes, client.MatchingLabels(agent.Spec.Template.Spec.NodeSelector)); err != nil {
		return nil, err
	}
	byName := map[string]*v1alpha1.GPUNode{}
	for i := range rows.Items {
		byName[rows.Items[i].Name] = &rows.Items[i]
	}
	for i := range nodes.Items {
		if node := &nodes.Items[i]; !knownToHaveNoGPU(node) {
			overview.Nodes = append(overview.Nodes, describeNode(node, byName[node.Name]))
		}
	}
	slices.SortFunc(overview.Nodes, func(a, b Node) int { return strings.Compare(a.Name, b.Name) })
	overview.Ready = len(overview.Problems) == 0 && !slices.ContainsFunc(overview.Nodes, func(n Node) bool { return !n.Fine() })
	return overview, nil
}

func knownToHaveNoGPU(node *corev1.Node) bool {
	boot, scanned := node.Labels[v1alpha1.LabelNoGPU]
	return scanned && boot == node.Status.NodeInfo.BootID
}

// describeNode takes the controller's verdict, unless that is plainly about an earlier spec or boot.
func describeNode(node *corev1.Node, row *v1alpha1.GPUNode) Node {
	described := Node{Name: node.Name, Outcome: outcomeOf(diagnose.New(v1alpha1.ReasonWaitingForAgent, "Waiting for the node to be examined"))}
	if row == nil {
		return described
	}
	described.Summary, described.Report = row.Status.Summary, row.Status.Report
	ready := meta.FindStatusCondition(row.Status.Conditions, v1alpha1.ConditionReady)
	if ready == nil || ready.ObservedGeneration != row.Generation {
		return described
	}
	reason := v1alpha1.Reason(ready.Reason)
	earlierBoot := row.Status.Agent == nil || row.Status.Agent.BootID != node.Status.NodeInfo.BootID
	if state := diagnose.StateOf(reason); state != diagnose.Ready || !earlierBoot {
		described.Outcome = Outcome{state, reason, ready.Message}
	}
	return described
}
