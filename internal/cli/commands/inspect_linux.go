package commands

import (
	"context"
	"slices"
	"strings"

	cdi "tags.cncf.io/container-device-interface/specs-go"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/cli/embedded"
	"github.com/gpuwright/gpuwright/internal/node/host"
	"github.com/gpuwright/gpuwright/internal/node/inject"
	"github.com/gpuwright/gpuwright/internal/node/inventory"
	"github.com/gpuwright/gpuwright/internal/node/manageddriver"
)

// inspectHost runs the agent's own survey on this machine.
func inspectHost(ctx context.Context) (*inspection, error) {
	const root = host.Root("/")
	s := inventory.Start(root, inventory.Known{})
	s.AskRuntime(ctx, "")
	if len(s.Cards) > 0 {
		prober, err := embedded.CarriedProbe(ctx)
		if err != nil {
			return nil, err
		}
		// A driver that gpuwright has installed is in none of the host's directories.
		manageddriver.Locate(root, s)
		s.AskDriver(ctx, prober)
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	injection := s.ChooseInjection(root)
	found := &inspection{Report: s.DefaultReport(&injection.Injection)}
	found.Warnings = slices.DeleteFunc(found.Warnings, func(warning v1alpha1.Finding) bool {
		return warning.Reason == v1alpha1.ReasonRuntimeUnreachable // no fault on a machine that is no node
	})
	description := s.Describe(injection.Method)
	if description == nil || len(description.GPUs) == 0 {
		return found, nil
	}
	var err error
	found.Container, err = injectedBy(description)
	return found, err
}

func injectedBy(description *inject.Description) (*injected, error) {
	answer, err := description.Answer(description.UUIDs())
	if err != nil {
		return nil, err
	}
	result := &injected{Env: answer.GetEnvs()}
	for _, node := range description.DeviceNodes(description.UUIDs()) {
		result.Devices = append(result.Devices, node.Path)
	}
	for _, mount := range answer.GetMounts() {
		result.Mounts = append(result.Mounts, injectedMount{mount.GetHostPath(), mount.GetContainerPath()})
	}
	if description.Method == v1alpha1.InjectionCDI {
		result.add(&description.Driver.Edits)
	}
	return result, nil
}

func (c *injected) add(edits *cdi.ContainerEdits) {
	for _, mount := range edits.Mounts {
		c.Mounts = append(c.Mounts, injectedMount{mount.HostPath, mount.ContainerPath})
	}
	for _, variable := range edits.Env {
		name, value, _ := strings.Cut(variable, "=")
		c.Env[name] = value
	}
	for _, hook := range edits.Hooks {
		if len(hook.Args) > 1 && !slices.Contains(c.Hooks, hook.Args[1]) {
			c.Hooks = append(c.Hooks, hook.Args[1])
		}
	}
}
