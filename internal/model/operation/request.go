package operation

import (
	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/model/device"
	"github.com/gpuwright/gpuwright/internal/model/facts"
)

// Node is what a node's requests follow from.
type Node struct {
	Spec    *v1alpha1.GPUNodeSpec
	Facts   *facts.Node
	Devices []device.Device
	// Blocked is true if no GPU can be offered.
	Blocked bool
}

// Request is an operation that a node should ask for. Its phase is the engine's to decide.
type Request struct {
	v1alpha1.Maintenance
	// Summary is a sentence for a preview, such as "Resets GPU 3."
	Summary string
	// Preparing is true while something has yet to be done with the GPUs in service, or stands in the way. Problem may say what.
	Preparing bool
}

// Undecided is the request of a kind that has nothing new to say. Its latest operation stays as it is, and work runs out of time as usual.
var Undecided = &Request{}

// Request returns what a node should ask for of this kind: nil for nothing, or Undecided.
func (k *Kind) Request(node *Node, latest *v1alpha1.Maintenance) *Request {
	request := k.request(node, latest)
	// No pod is evicted, and no place in the budget is held, for work that a blocked node could not begin.
	if request == Undecided && node.Blocked && latest.Pending() {
		return nil
	}
	return request
}
