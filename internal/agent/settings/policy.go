package settings

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/util/version"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/model/findings"
	"github.com/gpuwright/gpuwright/internal/node/inventory"
	"github.com/gpuwright/gpuwright/internal/node/probe"
)

// firstDRAKubelet is the release that brought resource.k8s.io/v1.
var firstDRAKubelet = version.MajorMinor(1, 34)

// Policy is the part of a spec that is taken, or refused, as a whole.
type Policy struct {
	Rules []v1alpha1.GPURule `json:"gpus,omitempty"`
	DRA   bool               `json:"dra,omitempty"`

	kubeletVersion string
}

// Follow takes a new spec for good until SelectRules has seen the cards.
func (m *Manager) Follow(spec *v1alpha1.GPUNodeSpec) {
	if asked := (Policy{spec.GPUs, spec.Allocation == v1alpha1.AllocationDRA, spec.KubeletVersion}); !reflect.DeepEqual(asked, m.asked) {
		m.asked, m.inForce, m.refusal = asked, asked, nil
	}
}

func (m *Manager) choose(s *inventory.Survey, injection *v1alpha1.Injection) {
	m.refusal = cmp.Or(m.asked.whyNotDRA(injection), m.whyUnfit(s))
	switch {
	case m.refusal != nil && m.Accepted == nil:
		m.inForce = m.asked.onlyHiding()
	case m.refusal != nil, s.AwaitsCard() && m.Accepted != nil:
		m.inForce = *m.Accepted
	case s.Driver == nil: // nothing is offered, and nothing can be checked
		m.inForce = m.asked
	default:
		m.inForce, m.Accepted = m.asked, new(m.asked)
	}
}

// onlyHiding is for a node that has had no good policy. A card that is somebody else's must stay so.
func (p *Policy) onlyHiding() (hiding Policy) {
	for _, rule := range p.Rules {
		hiding.Rules = append(hiding.Rules, v1alpha1.GPURule{Match: rule.Match, Hidden: rule.Hidden})
	}
	return hiding
}

// Blocker is set for a node that has taken up DRA, and has since lost what that needs.
func (m *Manager) Blocker(injection *v1alpha1.Injection) *v1alpha1.Finding {
	return m.inForce.whyNotDRA(injection)
}

func (p *Policy) whyNotDRA(injection *v1alpha1.Injection) *v1alpha1.Finding {
	if !p.DRA {
		return nil
	}
	if kubelet, err := version.ParseGeneric(p.kubeletVersion); err == nil && kubelet.LessThan(firstDRAKubelet) {
		return findings.New(v1alpha1.ReasonDRAUnavailable, "DRA needs a kubelet of %s or later, and the node has %s", firstDRAKubelet, p.kubeletVersion)
	}
	if injection.Method != v1alpha1.InjectionCDI {
		return findings.New(v1alpha1.ReasonDRAUnavailable, "DRA needs CDI, which the node does not use: %s", injection.Why)
	}
	if at := slices.IndexFunc(p.Rules, func(rule v1alpha1.GPURule) bool { return rule.TimeSlicing != nil || rule.ResourceName != "" }); at >= 0 {
		return findings.New(v1alpha1.ReasonPolicyDoesNotFit, "spec.gpus[%d] has timeSlicing or resourceName, and another policy puts the node on DRA, which has neither", at)
	}
	return nil
}

// whyUnfit checks the spec's rules against every card that has ever answered, before any is touched.
func (m *Manager) whyUnfit(s *inventory.Survey) *v1alpha1.Finding {
	kinds := map[string]string{}
	for i := range s.Cards {
		found := &s.Cards[i]
		rule, known := found.RuleOf(m.asked.Rules), m.cards[found.UUID]
		if rule.Hidden || known == nil || known.probed == nil {
			continue
		}
		profiles, err := profilesUnder(&rule, known.probed)
		if err := cmp.Or(err, checkPower(&rule, known.probed)); err != nil {
			return findings.New(v1alpha1.ReasonPolicyDoesNotFit, "spec.gpus[%d] does not fit GPU %d (%s): %v",
				v1alpha1.RuleFor(m.asked.Rules, &found.GPU), found.Index, found.Product, err)
		}
		offer := rule.Offer()
		for _, profile := range profiles {
			name, kind := offer.Resource(profile), cmp.Or(profile, "whole GPUs")
			if other := cmp.Or(kinds[name], kind); other != kind && !m.asked.DRA {
				return findings.New(v1alpha1.ReasonPolicyDoesNotFit, "spec.gpus would have %s stand for both %s and %s; give one of them another resourceName or migNaming", name, other, kind)
			}
			kinds[name] = kind
		}
	}
	return nil
}

// profilesUnder lists the MIG profiles that a card would offer under a rule. The empty one stands for the whole card.
func profilesUnder(rule *v1alpha1.GPURule, gpu *probe.GPU) ([]string, error) {
	if rule.Offer().MIG == "" {
		return []string{""}, nil
	}
	if !gpu.MIGCapable {
		return nil, errors.New("it has no MIG")
	}
	if len(gpu.MIGProfiles) == 0 {
		return nil, errors.New(cmp.Or(gpu.MIGError, "its driver lists no MIG profiles, which an old one does only after `nvidia-smi -mig 1`"))
	}
	layout, err := gpu.MIGProfiles.Wanted(rule)
	return slices.Sorted(maps.Keys(cmp.Or(layout, new(layoutOf(gpu))).Counts)), err
}

func checkPower(rule *v1alpha1.GPURule, gpu *probe.GPU) error {
	switch limit, allowed := milliwatts(rule), gpu.PowerRange; {
	case limit == 0:
	case allowed.Most == 0:
		return errors.New("its power limit cannot be set")
	case limit < allowed.Least || limit > allowed.Most:
		return fmt.Errorf("its power limit must be from %d to %d W, not %d", (allowed.Least+999)/1000, allowed.Most/1000, rule.PowerLimitWatts)
	}
	return nil
}

func milliwatts(rule *v1alpha1.GPURule) uint32 { return uint32(rule.PowerLimitWatts) * 1000 }
