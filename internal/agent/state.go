package agent

import (
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/node/host"
	"github.com/gpuwright/gpuwright/internal/node/inventory"
)

const (
	stateFile   = "agent.json"
	stateFormat = 1
)

// state lets an agent that restarts carry on, with or without an API server.
type state struct {
	// NodeUID is the GPUNode's. Deleting that object is how an admin has removed cards forgotten.
	NodeUID types.UID `json:"nodeUID"`
	// OwnerUID is the Node's.
	OwnerUID   types.UID            `json:"ownerUID,omitempty"`
	Generation int64                `json:"generation"`
	Spec       v1alpha1.GPUNodeSpec `json:"spec"`

	// GPUs is the inventory. Its CUDA checks hold for this boot and driver only.
	GPUs   []v1alpha1.GPU `json:"gpus"`
	BootID string         `json:"bootID"`
	Driver string         `json:"driver"`
	// Injection is the method that this boot's pods have been given.
	Injection inventory.Injection `json:"injection,omitzero"`
	// CheckedSetup names the setup in which a trial container has last reached a GPU.
	CheckedSetup string `json:"checkedSetup,omitempty"`
	// OtherPlugin is saved only on a node that the agent has examined. Any other is not written to, and has it in its GPUNode.
	OtherPlugin *v1alpha1.OtherPlugin `json:"otherPlugin,omitempty"`
	// APIOutage is when the API server was last found away. The next agent has to wait for the scheduler as long as this one would.
	APIOutage time.Time `json:"apiOutage,omitzero"`
}

func loadState(root host.Root) (state, error) {
	var loaded state
	if err := root.LoadState(stateFile, stateFormat, &loaded); err != nil {
		return state{}, err
	}
	return loaded, nil
}

func (s *state) save(root host.Root) error { return root.SaveState(stateFile, stateFormat, s) }

func (s *state) follow(node *v1alpha1.GPUNode) {
	if node.UID != s.NodeUID {
		s.GPUs = nil
	}
	if len(node.OwnerReferences) > 0 {
		s.OwnerUID = node.OwnerReferences[0].UID
	}
	if s.NodeUID == "" {
		s.OtherPlugin = node.Status.OtherPlugin
	}
	s.NodeUID, s.Generation, s.Spec = node.UID, node.Generation, s.specFrom(node)
}

// specFrom keeps, through a provisional spec, the sections whose loss would cost a job or give out a hidden GPU.
func (s *state) specFrom(node *v1alpha1.GPUNode) v1alpha1.GPUNodeSpec {
	spec := node.Spec
	if spec.Provisional && s.NodeUID != "" && !s.Spec.Provisional {
		spec.Provisional, spec.GPUs, spec.Runtime = false, s.Spec.GPUs, s.Spec.Runtime
		spec.Allocation, spec.KubeletVersion = s.Spec.Allocation, s.Spec.KubeletVersion
	}
	return spec
}

// examined reports whether an agent has ever probed this node's GPUs, and so may have offered them.
func (s *state) examined() bool { return s.BootID != "" }
