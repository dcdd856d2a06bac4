package policy

import (
	"cmp"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/base/text"
	"github.com/gpuwright/gpuwright/internal/model/findings"
	"github.com/gpuwright/gpuwright/internal/model/operation"
)

var runtimeSection = section{
	"runtime",
	func(spec *v1alpha1.GPUPolicySpec) bool { return spec.Runtime != nil },
	func(p *v1alpha1.GPUPolicy, r *Resolved) {
		r.Spec.Runtime = v1alpha1.NodeRuntime{RuntimePolicy: *p.Spec.Runtime, Change: runtimeChange(p)}
	},
}

// runtimeChange leaves out the namespaces, which need no restart.
func runtimeChange(p *v1alpha1.GPUPolicy) string {
	settings := *p.Spec.Runtime
	settings.HandlerNamespaces = nil
	return v1alpha1.Fingerprint("runtime", p.Name, settings, p.Annotations[v1alpha1.AnnotationRetry])
}

// runtimeProgress says how far a policy's runtime has come, or is nil once all its nodes have it.
func (s Set) runtimeProgress(policy *v1alpha1.GPUPolicy, nodes []Node) *v1alpha1.Finding {
	var behind []string
	for _, node := range nodes {
		if s.source(runtimeSection, node.labels) != policy {
			continue
		}
		report := &node.gpuNode.Status.Report
		current := node.gpuNode.Spec.Runtime.Change == runtimeChange(policy) && cmp.Or(report.Agent, &v1alpha1.Agent{}).ObservedGeneration == node.gpuNode.Generation
		if problem := operation.Runtime.Problem(node.gpuNode); current && problem != nil {
			return findings.New(problem.Reason, "On %s: %s", node.name, problem.Evidence)
		}
		if !current || !cmp.Or(report.RuntimeSettings, &v1alpha1.RuntimeSettings{}).Applied || returning(policy, node.gpuNode) {
			behind = append(behind, node.name)
		}
	}
	if len(behind) == 0 {
		return nil
	}
	return findings.New(v1alpha1.ReasonRollingOut, "The runtime is yet to be changed on %s; `gpuwright status` shows how", text.Some(behind))
}
