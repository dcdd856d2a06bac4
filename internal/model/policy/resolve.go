// Package policy works out what the GPUPolicies ask of each node, and reports on each policy.
package policy

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/model/findings"
	"github.com/gpuwright/gpuwright/internal/model/gpulabels"
	"github.com/gpuwright/gpuwright/internal/model/window"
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

	Driver v1alpha1.DriverPolicy
	// DriverChange is the ID of the maintenance that takes a node to that driver.
	DriverChange string
	// Halt is set if that change has failed somewhere.
	Halt *v1alpha1.Halt
	// SkipsDriverChanges is true if a label keeps the node on the driver that it has.
	SkipsDriverChanges bool
	// Policies names those that match the node.
	Policies []string
	// Retry changes whenever a policy that matches the node gets a new retry annotation.
	Retry string
	// MaintenanceFrom names the policy whose budget the node counts against.
	Maintenance     v1alpha1.MaintenancePolicy
	MaintenanceFrom string

	MIGConfig       MIGConfig
	MIGConfigNaming v1alpha1.MIGNaming
}

// section is a top-level field of a policy. Each is taken whole from one policy.
type section struct {
	name  string
	isSet func(*v1alpha1.GPUPolicySpec) bool
	apply func(*v1alpha1.GPUPolicy, *Resolved)
}

var gpusSection = section{
	"gpus",
	func(spec *v1alpha1.GPUPolicySpec) bool { return len(spec.GPUs) > 0 },
	func(p *v1alpha1.GPUPolicy, r *Resolved) { r.Spec.GPUs = p.Spec.GPUs },
}

var allocationSection = section{
	"allocation",
	func(spec *v1alpha1.GPUPolicySpec) bool { return spec.Allocation != "" },
	func(p *v1alpha1.GPUPolicy, r *Resolved) { r.Spec.Allocation = p.Spec.Allocation },
}

var driverSection = section{
	"driver",
	func(spec *v1alpha1.GPUPolicySpec) bool { return spec.Driver != nil },
	func(p *v1alpha1.GPUPolicy, r *Resolved) {
		r.Driver, r.DriverChange, r.Halt = *p.Spec.Driver, driverChange(p), standingHalt(p)
	},
}

// driverChange leaves out the fields that reload nothing, so that an edit of one does not call off a change that is under way.
func driverChange(p *v1alpha1.GPUPolicy) string {
	return v1alpha1.Fingerprint(p.Name, p.Spec.Driver.ID()+string(p.Spec.Driver.From), p.Annotations[v1alpha1.AnnotationRetry])
}

// standingHalt returns the policy's halt, unless that is of a change that it no longer asks for.
func standingHalt(p *v1alpha1.GPUPolicy) *v1alpha1.Halt {
	if halt := p.Status.Halt; halt != nil && p.Spec.Driver != nil && halt.Change == driverChange(p) {
		return halt
	}
	return nil
}

// defaultDriver is the change that takes a node to no policy at all.
const defaultDriver = "default"

var sections = []section{gpusSection, allocationSection, driverSection, runtimeSection, {
	"maintenance",
	func(spec *v1alpha1.GPUPolicySpec) bool { return spec.Maintenance != nil },
	func(p *v1alpha1.GPUPolicy, r *Resolved) {
		r.Maintenance, r.MaintenanceFrom = *p.Spec.Maintenance, p.Name
	},
}, {
	"health",
	func(spec *v1alpha1.GPUPolicySpec) bool { return spec.Health != nil },
	func(p *v1alpha1.GPUPolicy, r *Resolved) { r.Spec.Health = *p.Spec.Health },
}, {
	"imexChannels",
	func(spec *v1alpha1.GPUPolicySpec) bool { return len(spec.IMEXChannels) > 0 },
	func(p *v1alpha1.GPUPolicy, r *Resolved) { r.Spec.IMEXChannels = p.Spec.IMEXChannels },
}, {
	"host",
	func(spec *v1alpha1.GPUPolicySpec) bool { return spec.Host != nil },
	func(p *v1alpha1.GPUPolicy, r *Resolved) { r.Spec.Host = *p.Spec.Host },
}, {
	"migConfigNaming",
	func(spec *v1alpha1.GPUPolicySpec) bool { return spec.MIGConfigNaming != "" },
	func(p *v1alpha1.GPUPolicy, r *Resolved) { r.MIGConfigNaming = p.Spec.MIGConfigNaming },
}, {
	"startupTaint",
	func(spec *v1alpha1.GPUPolicySpec) bool { return spec.StartupTaint != "" },
	func(p *v1alpha1.GPUPolicy, r *Resolved) { r.StartupTaint = p.Spec.StartupTaint },
}}

// source returns the policy that gives a node this section, or nil.
func (s Set) source(section section, nodeLabels labels.Set) *v1alpha1.GPUPolicy {
	if KeptOff(nodeLabels) && section.isSet(&handsOff.Spec) {
		return handsOff
	}
	for _, policy := range s {
		if section.isSet(&policy.Spec) && policy.selector.Matches(nodeLabels) {
			return policy.GPUPolicy
		}
	}
	return nil
}

// Resolve returns what applies to a node with these labels.
func (s Set) Resolve(nodeLabels labels.Set) Resolved {
	resolved := Resolved{DriverChange: defaultDriver, SkipsDriverChanges: nodeLabels[v1alpha1.LabelSkipDriverUpgrade] == "true"}
	for _, policy := range s {
		if !policy.selector.Matches(nodeLabels) {
			continue
		}
		resolved.Policies = append(resolved.Policies, policy.Name)
		if retry := policy.Annotations[v1alpha1.AnnotationRetry]; retry != "" {
			resolved.Retry = v1alpha1.Fingerprint(resolved.Retry, policy.Name, retry)
		}
	}
	for _, section := range sections {
		if policy := s.source(section, nodeLabels); policy != nil {
			section.apply(policy, &resolved)
		}
	}
	return resolved
}

// ResolveFor is Resolve for a node as it would be labeled with no sharing. A policy must not unmatch itself by changing the product's label.
func (s Set) ResolveFor(node *corev1.Node, gpuNode *v1alpha1.GPUNode) Resolved {
	nodeLabels, unknown := gpulabels.Unshared(node.Labels, &gpuNode.Status.Report), []string(nil)
	if s.selectsOn(isGPULabel) {
		nodeLabels, unknown = gpulabels.WithFacts(nodeLabels, &gpuNode.Status.Report)
	}
	resolved := s.resolveGPUNode(nodeLabels, gpuNode)
	resolved.Spec.Provisional = !KeptOff(nodeLabels) && s.selectsOn(func(key string) bool { return slices.Contains(unknown, key) })
	if resolved.Spec.Allocation == v1alpha1.AllocationDRA {
		resolved.Spec.KubeletVersion = node.Status.NodeInfo.KubeletVersion
	}
	return resolved
}

// HasReached reports whether a GPUNode has what the policies ask of its node. A node with its own driver has no change of driver.
func (r *Resolved) HasReached(gpuNode *v1alpha1.GPUNode) bool {
	wanted, has := r.Spec, gpuNode.Spec
	wanted.Driver, wanted.Handover, wanted.Maintenance, wanted.Orders, wanted.Uninstall = has.Driver, has.Handover, has.Maintenance, has.Orders, has.Uninstall
	wanted.Test = has.Test
	return cmp.Or(has.Driver.Change, r.DriverChange) == r.DriverChange && equality.Semantic.DeepEqual(wanted, has)
}

func (s Set) resolveGPUNode(nodeLabels labels.Set, gpuNode *v1alpha1.GPUNode) Resolved {
	resolved := s.Resolve(nodeLabels)
	followWorkloadConfig(&resolved, nodeLabels)
	s.followMIGConfig(&resolved, nodeLabels, gpuNode)
	return resolved
}

// Invalid returns what is wrong with one of these policies that the API server cannot check.
func (s Set) Invalid(among []v1alpha1.GPUPolicy) error {
	for _, policy := range s {
		if problem := policy.problem(); problem != nil && slices.ContainsFunc(among, func(p v1alpha1.GPUPolicy) bool { return p.Name == policy.Name }) {
			return fmt.Errorf("in GPUPolicy %s, %s", policy.Name, problem.Evidence)
		}
	}
	return nil
}

func (p compiled) problem() *v1alpha1.Finding {
	if p.invalid != nil {
		return findings.New(v1alpha1.ReasonInvalidSelector, "spec.nodeSelector is not valid: %v", p.invalid)
	}
	if err := window.Validate(cmp.Or(p.Spec.Maintenance, &v1alpha1.MaintenancePolicy{}).Windows); err != nil {
		return findings.New(v1alpha1.ReasonInvalidWindow, "%v", err)
	}
	if test := cmp.Or(p.Spec.Health, &v1alpha1.HealthPolicy{}).Test; test.Schedule != "" {
		if _, err := window.Next(test.Schedule, test.TimeZone, time.Unix(0, 0)); err != nil {
			return findings.New(v1alpha1.ReasonInvalidWindow, "spec.health.test is not valid: %v", err)
		}
	}
	return nil
}

// selectsOn reports whether a selector asks about such a label.
func (s Set) selectsOn(matches func(key string) bool) bool {
	return slices.ContainsFunc(s, func(policy compiled) bool {
		requirements, _ := policy.selector.Requirements()
		return slices.ContainsFunc(requirements, func(requirement labels.Requirement) bool { return matches(requirement.Key()) })
	})
}

// isGPULabel reports whether a label may be one that gpuwright sets.
func isGPULabel(key string) bool {
	return strings.HasPrefix(key, gpulabels.Prefix) || key == gpulabels.PCIPresent
}
