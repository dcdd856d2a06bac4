package nvidiaconfig

import (
	"regexp"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
)

const baseName = "migrated"

// The narrower a policy, the higher it ranks. All are below 0, so that any policy of the user's own wins.
const (
	basePriority   = -40
	poolPriority   = -30
	layoutPriority = -20
	pairPriority   = -10
)

func newPolicy(name string, priority int32, selector map[string]string, spec *v1alpha1.GPUPolicySpec) v1alpha1.GPUPolicy {
	policy := v1alpha1.GPUPolicy{
		TypeMeta:   metav1.TypeMeta{APIVersion: v1alpha1.GroupVersion.String(), Kind: "GPUPolicy"},
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       *spec,
	}
	if policy.Spec.Priority = priority; len(selector) > 0 {
		policy.Spec.NodeSelector = &v1alpha1.NodeSelector{MatchLabels: selector}
	}
	return policy
}

var unfitForName = regexp.MustCompile(`[^a-z0-9]+`)

// addPolicy returns the name that it has made of these words.
func (c *conversion) addPolicy(words string, priority int32, selector map[string]string, spec *v1alpha1.GPUPolicySpec) string {
	name := baseName + "-" + unfitForName.ReplaceAllString(strings.ToLower(words), "-")
	name = strings.TrimRight(name[:min(len(name), 200)], "-")
	for slices.ContainsFunc(c.policies, func(other v1alpha1.GPUPolicy) bool { return other.Name == name }) {
		name = name[:min(len(name), 200)] + "-" + v1alpha1.Fingerprint(name, selector)
	}
	c.policies = append(c.policies, newPolicy(name, priority, selector, spec))
	return name
}
