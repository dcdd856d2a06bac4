package readiness

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/model/gpuresources"
)

// Counts is how many devices there are of each resource.
type Counts map[string]int

// Advertised returns what the scheduler has to give out of a node's GPUs. It has no zeros.
func Advertised(node *corev1.Node, gpuNode *v1alpha1.GPUNode) Counts {
	counts, names := Counts{}, gpuresources.NamesOn(*gpuNode)
	for name, count := range node.Status.Allocatable {
		if names.Has(name) && !count.IsZero() {
			counts[string(name)] = int(count.Value())
		}
	}
	if dra := gpuNode.Status.DRA; dra != nil && dra.Published > 0 {
		counts[v1alpha1.DRADriver] = int(dra.Published)
	}
	return counts
}

// Registered returns what the kubelet has from the agent's device plugins.
func Registered(report *v1alpha1.Report) Counts {
	counts := make(Counts, len(report.Registered))
	for _, resource := range report.Registered {
		counts[string(resource.Name)] = int(resource.Allocatable)
	}
	return counts
}

// AtMost returns the most that a node should advertise: what it offers, and the devices out of service that pods still have.
func AtMost(report *v1alpha1.Report) Counts {
	counts := Counts(report.Offered())
	for _, resource := range report.Registered {
		counts[string(resource.Name)] = max(counts[string(resource.Name)], int(resource.Allocatable))
	}
	return counts
}

// Exceeds reports whether there is more of any resource than in other.
func (c Counts) Exceeds(other Counts) bool {
	return slices.ContainsFunc(slices.Collect(maps.Keys(c)), func(name string) bool { return c[name] > other[name] })
}

func (c Counts) String() string {
	var parts []string
	for _, name := range slices.Sorted(maps.Keys(c)) {
		if name == v1alpha1.DRADriver {
			parts = append(parts, fmt.Sprint(c[name], " through DRA"))
		} else {
			parts = append(parts, fmt.Sprint(c[name], " ", name))
		}
	}
	return cmp.Or(strings.Join(parts, ", "), "none")
}
