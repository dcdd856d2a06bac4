//go:build e2e

package e2e

import (
	"fmt"
	"math"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/cluster/nodemarks"
)

// timeline has what the scheduler and the agents were told, and when, to explain a pod that never started.
type timeline struct {
	// latest is by node and kind.
	latest  map[[2]string]string
	entries []timelineEntry
}

type timelineEntry struct {
	at         float64
	node, text string
}

func (l *timeline) note(node, kind, state string) {
	if key := [2]string{node, kind}; l.latest[key] != state {
		l.latest[key], l.entries = state, append(l.entries, timelineEntry{uptime(), node, kind + ": " + state})
	}
}

// allocatableGPUs leaves out the resources of which a Node has none.
func allocatableGPUs(node *corev1.Node) counts {
	allocatable := counts{}
	for name, count := range node.Status.Allocatable {
		if v1alpha1.IsNVIDIAResource(string(name)) && !count.IsZero() {
			allocatable[string(name)] = count.Value()
		}
	}
	return allocatable
}

func (l *timeline) noteNode(node *corev1.Node) {
	l.note(node.Name, "Node", fmt.Sprintf("allocatable %v, tainted %t", allocatableGPUs(node), nodemarks.Tainted(node)))
}

func (l *timeline) noteGPUNode(gpuNode *v1alpha1.GPUNode) {
	status, followed := &gpuNode.Status, int64(0)
	if status.Agent != nil {
		followed = status.Agent.ObservedGeneration
	}
	l.note(gpuNode.Name, "GPUNode", fmt.Sprintf("spec %d of %d, registered %v, pause %v, granted %t", followed, gpuNode.Generation, status.Registered, status.PauseRequest, status.Paused()))
}

// around returns a node's entries from half a minute before a time until half a minute after it.
func (l *timeline) around(node string, at float64) string {
	var text strings.Builder
	for _, entry := range l.entries {
		if entry.node == node && math.Abs(entry.at-at) < 30 {
			fmt.Fprintf(&text, "%.1f %s\n", entry.at, entry.text)
		}
	}
	return text.String()
}
