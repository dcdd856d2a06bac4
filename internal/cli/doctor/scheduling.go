package doctor

import (
	"cmp"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/base/text"
	"github.com/gpuwright/gpuwright/internal/cli/overview"
	"github.com/gpuwright/gpuwright/internal/cluster/gpupods"
	"github.com/gpuwright/gpuwright/internal/model/findings"
	"github.com/gpuwright/gpuwright/internal/model/gpuresources"
)

// demand is one resource that a pod requests. For a claim it is DRADriver, with no count.
type demand struct {
	resource string
	count    int64
}

func (d demand) String() string {
	switch d.resource {
	case v1alpha1.DRADriver:
		return "its claim"
	case v1alpha1.ResourceGPU:
		return text.Count(int(d.count), "GPU")
	}
	return fmt.Sprint(d.count, " of ", d.resource)
}

// offered counts what a node has of a resource.
func (d demand) offered(node *corev1.Node, state *overview.Overview) int64 {
	if gpuNode := state.Node(node.Name); gpuNode != nil && gpuNode.DRA != nil && d.resource == v1alpha1.DRADriver {
		return int64(gpuNode.DRA.Published)
	}
	gpus := node.Status.Allocatable[corev1.ResourceName(d.resource)]
	return gpus.Value()
}

// whyUnscheduled narrows the GPU nodes as the scheduler would, and names the step that leaves none.
func (d *Doctor) whyUnscheduled(pod *corev1.Pod, state *overview.Overview, others []corev1.Pod, wanted demand) findings.Outcome {
	offered := func(node *corev1.Node) int64 { return wanted.offered(node, state) }
	nodes := slices.Clone(d.nodes)
	// narrow keeps the nodes that pass, and returns one of those that it had if none does.
	narrow := func(passes func(*corev1.Node) bool) *corev1.Node {
		first := nodes[0]
		if nodes = slices.DeleteFunc(nodes, func(node corev1.Node) bool { return !passes(&node) }); len(nodes) == 0 {
			return &first
		}
		return nil
	}
	if len(nodes) == 0 || narrow(func(node *corev1.Node) bool { return offered(node) > 0 || state.Node(node.Name) != nil }) != nil {
		if !d.Installed {
			return d.word(findings.New(v1alpha1.ReasonNotInstalled, "No node offers %s, and gpuwright is not installed", wanted.resource))
		}
		return d.word(noGPUNodes(len(d.nodes)))
	}
	count := len(nodes)
	if narrow(func(node *corev1.Node) bool { return findings.Selects(&pod.Spec, node) }) != nil {
		return d.word(findings.New(v1alpha1.ReasonNoMatchingNode, "The pod's node selector or affinity matches none of the cluster's %s", text.Count(count, "GPU node")))
	}
	if node := narrow(func(node *corev1.Node) bool { return offered(node) > 0 && findings.NodeReady(node) }); node != nil {
		if gpuNode := state.Node(node.Name); gpuNode != nil && gpuNode.State != findings.Ready {
			return d.blockedByNode(node, gpuNode)
		} else if gpuNode != nil && findings.NodeReady(node) {
			return d.word(findings.New(v1alpha1.ReasonNoMatchingNode, "No node that the pod may use offers %s. On %s: %s", wanted.resource, node.Name, gpuNode.Evidence))
		}
		return d.word(findings.New(v1alpha1.ReasonNodeNotReady, "The pod needs %s, which is not Ready", node.Name))
	}
	if node := narrow(func(node *corev1.Node) bool { return findings.Untolerated(&pod.Spec, node) == nil }); node != nil {
		return d.word(findings.New(v1alpha1.ReasonTaintNotTolerated,
			"Every GPU node that the pod may use has a taint that it does not tolerate, such as %s on %s", findings.Untolerated(&pod.Spec, node).ToString(), node.Name))
	}
	if wanted.resource == v1alpha1.DRADriver {
		return d.word(findings.New(v1alpha1.ReasonPodUnschedulable, "The pod's claim has not been given a GPU. The scheduler says: %s", cmp.Or(findings.Unschedulable(pod), "nothing yet")))
	}
	if finding := tooFewFree(wanted, nodes, others, offered); finding != nil {
		return d.word(finding)
	}
	if why := findings.Unschedulable(pod); why != "" {
		return d.word(findings.New(v1alpha1.ReasonPodUnschedulable, "Enough GPUs are free, and the scheduler says: %s", why))
	}
	return d.word(findings.New(v1alpha1.ReasonPodStarting, "Enough GPUs are free, and the pod waits for its scheduler or its scheduling gates"))
}

// blockedByNode gives the pod the node's own reason. What an admin has hidden is still a failure to the pod.
func (d *Doctor) blockedByNode(node *corev1.Node, gpuNode *overview.Node) findings.Outcome {
	outcome := findings.Explain(findings.New(gpuNode.Reason, "No node that the pod may use offers a GPU. On %s: %s", node.Name, gpuNode.Evidence), gpuNode.Distribution)
	if outcome.State == findings.Disabled {
		return outcome.As(findings.Failed)
	}
	return outcome
}

func tooFewFree(wanted demand, nodes []corev1.Node, pods []corev1.Pod, offered func(*corev1.Node) int64) *v1alpha1.Finding {
	used, holders := map[string]int64{}, map[string][]string{}
	for i := range pods {
		node := pods[i].Spec.NodeName
		if count := (gpuresources.Names{corev1.ResourceName(wanted.resource): true}).Requests(&pods[i])[wanted.resource]; count > 0 {
			used[node] += count
			holders[node] = append(holders[node], gpupods.Name(&pods[i]))
		}
	}
	free := func(node *corev1.Node) int64 { return max(0, offered(node)-used[node.Name]) }
	best := slices.MaxFunc(nodes, func(a, b corev1.Node) int { return int(free(&a) - free(&b)) })
	if free(&best) >= wanted.count {
		return nil
	}
	evidence := fmt.Sprintf("The pod requests %s, and the most that are free on one node is %d, of %d on %s", wanted, free(&best), offered(&best), best.Name)
	if len(holders[best.Name]) > 0 {
		evidence += ". The others there are held by " + text.Some(holders[best.Name])
	}
	return findings.New(v1alpha1.ReasonTooFewFreeGPUs, "%s", evidence)
}
