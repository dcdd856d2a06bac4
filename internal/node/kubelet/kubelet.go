// Package kubelet finds a node's kubelet and its runtime, and asks it who has the GPUs and which plugins offer them.
package kubelet

import (
	"cmp"
	"context"
	"path"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/base/argv"
	"github.com/gpuwright/gpuwright/internal/node/host"
)

const (
	defaultRootDir = "/var/lib/kubelet"
	// DevicePluginDir does not follow the kubelet's --root-dir, though it can be a link into it.
	DevicePluginDir = defaultRootDir + "/device-plugins"
	// KubeletSocket is the kubelet's in both the device plugin and the pod-resources directory.
	KubeletSocket = "kubelet.sock"

	podResourcesDir = "pod-resources"
)

// Kubelet is the node's kubelet, whatever its program is called and whatever else runs in that process.
type Kubelet struct {
	v1alpha1.Kubelet
	root host.Root
}

// Find learns the kubelet's directories from the sockets that it listens on.
// While it is away they stay as earlier found, or else are the usual ones.
func Find(root host.Root, overrides *v1alpha1.HostOverrides, earlier *Kubelet) *Kubelet {
	found := v1alpha1.Kubelet{}
	for _, socket := range root.Sockets() {
		// The kubelet binds the pod-resources socket under a passing name, so only the directory tells.
		dir := path.Dir(socket.Path)
		if !socket.Listening || !path.IsAbs(dir) || !root.OwnedByRoot(path.Join(dir, KubeletSocket)) {
			continue
		}
		switch {
		case path.Base(dir) == podResourcesDir && root.Exists(path.Join(path.Dir(dir), "pods")):
			found.RootDir = path.Dir(dir)
		case path.Base(dir) == path.Base(DevicePluginDir) && path.Base(socket.Path) == KubeletSocket && found.DevicePluginDir != DevicePluginDir:
			found.DevicePluginDir = dir
		}
	}
	before := cmp.Or(earlier, &Kubelet{}).Kubelet
	return &Kubelet{root: root, Kubelet: v1alpha1.Kubelet{
		RootDir:         cmp.Or(string(overrides.KubeletRootDir), found.RootDir, before.RootDir, defaultRootDir),
		DevicePluginDir: cmp.Or(string(overrides.DevicePluginDir), found.DevicePluginDir, before.DevicePluginDir, DevicePluginDir),
	}}
}

// Runs reports whether the kubelet listens for device plugins.
func (k *Kubelet) Runs(ctx context.Context) bool {
	_, err := k.root.Listener(ctx, path.Join(k.DevicePluginDir, KubeletSocket))
	return err == nil
}

// runtimeSockets returns what the running kubelet shows of its CRI socket, most certain first.
func (k *Kubelet) runtimeSockets(ctx context.Context) []string {
	pid, err := k.root.Listener(ctx, path.Join(k.DevicePluginDir, KubeletSocket))
	if err != nil || pid == 0 {
		return nil
	}
	args := k.root.Command(pid)
	sockets := []string{argv.Value(args, "--container-runtime-endpoint")}
	// An embedded kubelet has no flags of its own to read, but it is connected to its runtime.
	for _, peer := range k.root.Peers(pid) {
		if !k.isPluginOrSystemBus(peer) {
			sockets = append(sockets, peer)
		}
	}
	return append(sockets, k.configuredEndpoint(argv.Value(args, "--config")))
}

func (k *Kubelet) isPluginOrSystemBus(socket string) bool {
	for _, dir := range []string{"/run/systemd", "/run/dbus", "/var/run/dbus", "/csi", k.DevicePluginDir, k.RootDir} {
		if strings.HasPrefix(socket, dir+"/") {
			return true
		}
	}
	return false
}

func (k *Kubelet) configuredEndpoint(configFile string) string {
	var config struct {
		Endpoint string `json:"containerRuntimeEndpoint"`
	}
	content, err := k.root.ReadFile(configFile)
	if err != nil || yaml.Unmarshal(content, &config) != nil {
		return ""
	}
	return config.Endpoint
}
