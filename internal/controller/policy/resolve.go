// Package policy works out what the GPUPolicies ask of each node, and reports on each policy.
package policy

import (
	"cmp"
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
)

// Set is the cluster's policies, best first, ready to be matched against nodes.
type Set []compiled

type compiled struct {
	*v1alpha1.GPUPolicy
	selector labels.Selector
	// invalid is why the selector matches nothing, if that is so.
	invalid error
}

// NewSet ranks the policies.
func NewSet(policies []v1alpha1.GPUPolicy) Set {
	set := make(Set, len(policies))
	for i := range policies {
		set[i].GPUPolicy = &policies[i]
		if set[i].selector, set[i].invalid = compile(policies[i].Spec.NodeSelector); set[i].invalid != nil {
			set[i].selector = labels.Nothing()
		}
	}
	slices.SortFunc(set, func(a, b compiled) int {
		return cmp.Or(cmp.Compare(b.Spec.Priority, a.Spec.Priority), cmp.Compare(a.Name, b.Name))
	})
	return set
}

func compile(selector *v1alpha1.NodeSelector) (labels.Selector, error) {
	if selector == nil {
		return labels.Everything(), nil
	}
	standard := &metav1.LabelSelector{MatchLabels: selector.MatchLabels}
	for _, requirement := range selector.MatchExpressions {
		standard.MatchExpressions = append(standard.MatchExpressions, metav1.LabelSelectorRequirement(requirement))
	}
	return metav1.LabelSelectorAsSelector(standard)
}

// Resolved is what applies to one node.
type Resolved struct {
	Spec         v1alpha1.GPUNodeSpec
	StartupTaint string
}

// section is a top-level field of a policy. Each is taken whole from one policy.
type section struct {
	name  string
	isSet func(*v1alpha1.GPUPolicySpec) bool
	apply func(*v1alpha1.GPUPolicySpec, *Resolved)
}

var gpusSection = section{
	"gpus",
	func(spec *v1alpha1.GPUPolicySpec) bool { return len(spec.GPUs) > 0 },
	func(spec *v1alpha1.GPUPolicySpec, r *Resolved) { r.Spec.GPUs = spec.GPUs },
}

var sections = []section{gpusSection, {
	"host",
	func(spec *v1alpha1.GPUPolicySpec) bool { return spec.Host != nil },
	func(spec *v1alpha1.GPUPolicySpec, r *Resolved) { r.Spec.Host = *spec.Host },
}, {
	"startupTaint",
	func(spec *v1alpha1.GPUPolicySpec) bool { return spec.StartupTaint != "" },
	func(spec *v1alpha1.GPUPolicySpec, r *Resolved) { r.StartupTaint = spec.StartupTaint },
}}

// source returns the policy that gives a node this section, or nil.
func (s Set) source(section section, nodeLabels labels.Set) *v1alpha1.GPUPolicy {
	for _, policy := range s {
		if section.isSet(&policy.Spec) && policy.selector.Matches(nodeLabels) {
			return policy.GPUPolicy
		}
	}
	return nil
}

// Resolve returns what applies to a node with these labels.
func (s Set) Resolve(nodeLabels labels.Set) Resolved {
	var resolved Resolved
	for _, section := range sections {
		if policy := s.source(section, nodeLabels); policy != nil {
			section.apply(&policy.Spec, &resolved)
		}
	}
	return resolved
}
