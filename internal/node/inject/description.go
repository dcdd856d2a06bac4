// Package inject turns one description of what a container needs into either a CDI spec or plain devices and mounts.
package inject

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	deviceplugin "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
	cdi "tags.cncf.io/container-device-interface/specs-go"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/node/probe"
)

// Description is what containers on a node need, and how it reaches them.
type Description struct {
	Method v1alpha1.InjectionMethod
	Driver *probe.Driver
	// GPUs is keyed by UUID, and has the MIG devices too.
	GPUs map[string]cdi.ContainerEdits
}

// ErrRuntimeNotAsked comes with a description that is still true of the driver and the GPUs, while the runtime may have lost CDI.
var ErrRuntimeNotAsked = errors.New("the container runtime has restarted, and has yet to say what it supports")

// Describer returns a description that is true, at this moment, for these GPUs.
type Describer func(ctx context.Context, uuids []string) (*Description, error)

// UUIDs lists the described GPUs in a stable order.
func (d *Description) UUIDs() []string { return slices.Sorted(maps.Keys(d.GPUs)) }

// Answer is the device plugin's answer for a container that is given these GPUs.
func (d *Description) Answer(uuids []string) (*deviceplugin.ContainerAllocateResponse, error) {
	uuids = slices.Compact(slices.Sorted(slices.Values(uuids)))
	for _, uuid := range uuids {
		if _, known := d.GPUs[uuid]; !known {
			return nil, fmt.Errorf("%s is not usable now; `kubectl get gpunodes` says why", uuid)
		}
	}
	if d.Method == v1alpha1.InjectionCDI {
		return cdiAnswer(uuids), nil
	}
	return d.plainAnswer(uuids), nil
}

// DeviceNodes lists the host's device nodes that a container with these GPUs needs.
func (d *Description) DeviceNodes(uuids []string) []*cdi.DeviceNode {
	nodes := slices.Clone(d.Driver.Edits.DeviceNodes)
	for _, uuid := range uuids {
		for _, node := range d.GPUs[uuid].DeviceNodes {
			// The MIG devices of one card share its node.
			if !slices.ContainsFunc(nodes, func(listed *cdi.DeviceNode) bool { return listed.Path == node.Path }) {
				nodes = append(nodes, node)
			}
		}
	}
	return nodes
}
