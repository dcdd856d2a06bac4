package teardown

import (
	corev1 "k8s.io/api/core/v1"

	"github.com/gpuwright/gpuwright/internal/cluster/handover"
)

// handBack restores the labels of NVIDIA's operator on a node that was taken over, which would otherwise have no plugin.
func (t *Teardown) handBack(node *corev1.Node) (removed, remaining []Item) {
	const what = "the labels that keep NVIDIA's operator off the Node"
	record, err := handover.Read(&node.ObjectMeta)
	switch {
	case err != nil:
		return nil, []Item{{Node: node.Name, What: what, Why: err.Error(), NeedsAction: true}}
	case record.Unmoved():
		return nil, nil
	case record.ReplacedDriver() && (!t.asked[node.Name] || t.driverKeptOn[node.Name]):
		return nil, []Item{{
			Node: node.Name, What: what, NeedsAction: true,
			Why: "its driver pod would evict the jobs that may use gpuwright's driver, so no plugin serves the node; once they have ended, install and uninstall again",
		}}
	}
	record.Undo(&node.ObjectMeta)
	return []Item{{Node: node.Name, What: what}}, nil
}
