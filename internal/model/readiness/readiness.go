// Package readiness decides whether a GPU pod would work on a node, and if not, what the first cause is.
package readiness

import (
	"fmt"
	"maps"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/base/text"
	"github.com/gpuwright/gpuwright/internal/model/findings"
)

// ReportIsCurrent reports whether the agent's report is about the node's present boot.
func ReportIsCurrent(node *corev1.Node, gpuNode *v1alpha1.GPUNode) bool {
	return gpuNode.Status.Agent != nil && gpuNode.Status.Agent.BootID == node.Status.NodeInfo.BootID
}

// NodeDown is the finding for a Node that is not Ready.
func NodeDown() *v1alpha1.Finding {
	return findings.New(v1alpha1.ReasonNodeNotReady, "Waiting for the Node to be Ready")
}

// Assess judges a node from three witnesses: the kubelet, the agent's pods there and the agent's report.
func Assess(node *corev1.Node, agents []corev1.Pod, gpuNode *v1alpha1.GPUNode) *v1alpha1.Finding {
	if !findings.NodeReady(node) {
		return NodeDown()
	}
	if finding := assessAgent(agents); finding != nil {
		return finding
	}
	if !ReportIsCurrent(node, gpuNode) {
		return findings.New(v1alpha1.ReasonWaitingForAgent, "Waiting for the agent's first report since the node started")
	}
	if gpuNode.Status.Agent.ObservedGeneration != gpuNode.Generation {
		return findings.New(v1alpha1.ReasonWaitingForAgent, "Waiting for the agent to apply a change")
	}
	return assessReport(&gpuNode.Status.Report, Advertised(node, gpuNode))
}

// Unadvertised says what the Node has yet to advertise of the latest report, or is nil.
func Unadvertised(node *corev1.Node, gpuNode *v1alpha1.GPUNode) *v1alpha1.Finding {
	if finding := assessReport(&gpuNode.Status.Report, Advertised(node, gpuNode)); finding.Reason == v1alpha1.ReasonWaitingForKubelet {
		return finding
	}
	return nil
}

func assessAgent(agents []corev1.Pod) *v1alpha1.Finding {
	finding := findings.New(v1alpha1.ReasonWaitingForAgent, "Waiting for the agent to start and check the GPUs")
	for i := range agents {
		if findings.PodReady(&agents[i]) {
			return nil
		}
		if failure := findings.OfPod(&agents[i]); failure != nil {
			finding = failure
		}
	}
	return finding
}

func assessReport(report *v1alpha1.Report, advertised Counts) *v1alpha1.Finding {
	healthy, hidden := report.Count(v1alpha1.GPUHealthy), report.Count(v1alpha1.GPUHidden)
	var problems []*v1alpha1.Finding
	for i := range report.GPUs {
		if problem := findings.OfGPU(&report.GPUs[i]); problem != nil {
			problems = append(problems, problem)
		}
	}
	offered := Counts(report.Offered())
	switch {
	case hidden > 0 && hidden == len(report.GPUs) && (len(advertised) == 0 || report.BlockedBy(v1alpha1.ReasonRivalPlugin)):
		return findings.New(v1alpha1.ReasonGPUsHidden, "A GPUPolicy hides every GPU")
	case report.Blocker != nil:
		// A card that another driver holds is why ours did not load.
		if len(problems)+hidden == len(report.GPUs) && len(problems) > 0 && report.Driver == nil {
			return findings.FromAgent(problems[0])
		}
		return findings.FromAgent(report.Blocker)
	case len(report.GPUs) == 0:
		return findings.New(v1alpha1.ReasonGPUsMissing, "The node had GPUs, and its PCI bus now shows none")
	case report.Withholding() != nil:
		request := report.Withholding()
		if problem := request.Problem; problem != nil {
			return findings.New(v1alpha1.ReasonDriverBusy, "The GPUs are withheld for %s, which cannot begin. %s", request.Purpose, problem.Evidence)
		}
		return findings.New(v1alpha1.ReasonDraining, "The GPUs are withheld for %s", request.Purpose)
	case healthy == 0 && len(problems) > 0:
		return findings.FromAgent(problems[0])
	case offered.Exceeds(advertised) || advertised.Exceeds(AtMost(report)) || len(offered) == 0:
		return findings.New(v1alpha1.ReasonWaitingForKubelet, "Waiting for the node to advertise %s; it has %s", offered, advertised)
	}
	evidence := text.Count(healthy, "GPU") + " ready"
	if !maps.Equal(offered, Counts{v1alpha1.ResourceGPU: healthy}) {
		evidence += fmt.Sprintf(" (%s)", offered)
	}
	if hidden > 0 {
		evidence += fmt.Sprintf(", %d hidden", hidden)
	}
	if len(problems) > 0 {
		evidence += fmt.Sprintf(", %d not. %s", len(problems), findings.Explain(problems[0]).Message)
	}
	if report.Refusal != nil {
		evidence = strings.TrimSuffix(evidence, ".") + ". The policy is not applied: " + report.Refusal.Evidence
	}
	return findings.New(v1alpha1.ReasonGPUsReady, "%s", evidence)
}
