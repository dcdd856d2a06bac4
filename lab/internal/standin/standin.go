// Package standin has the programs that stand in for those of the distributions, such as k3s and crio.
//
// They are all the lab's own program, which a node has under their names. Each does to containerd and the kubelet
// what its namesake does, and nothing else.
package standin

import (
	"context"

	"github.com/gpuwright/gpuwright/lab/internal/files"
)

// Dir is where a node has what the stand-ins' namesakes would have built in.
const Dir = "/opt/lab/distro"

// SettingsFile holds a node's [Settings] as JSON.
const SettingsFile = Dir + "/settings.json"

// Settings is what the stand-ins know of their node.
type Settings struct {
	KubernetesMinor int `json:"kubernetesMinor"`
	// KubeletFlags are those that identify the node, wherever its configuration is.
	KubeletFlags   []string `json:"kubeletFlags"`
	Containerd2    bool     `json:"containerd2"`
	SystemdCgroup  bool     `json:"systemdCgroup"`
	PauseImage     string   `json:"pauseImage"`
	DefaultRuntime string   `json:"defaultRuntime"`
}

var programs = map[string]func(context.Context, Settings) error{
	"k3s":                      k3s.run,
	"rke2":                     rke2.run,
	"k0s":                      runK0s,
	"kubelite":                 runKubelite,
	"run-containerd-with-args": runMicroK8sContainerd,
	"crio":                     runCRIO,
	"cri-dockerd":              runCRIDockerd,
}

// Has reports whether there is a stand-in of that name.
func Has(name string) bool { return programs[name] != nil }

// Run runs a stand-in until it fails or ctx ends.
func Run(ctx context.Context, name string) error {
	var settings Settings
	if err := files.ReadJSON(SettingsFile, &settings); err != nil {
		return err
	}
	if err := programs[name](ctx, settings); ctx.Err() == nil {
		return err
	}
	return nil
}
