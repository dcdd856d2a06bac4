// Package platform knows what differs between distributions and container runtimes. No other package knows their names.
package platform

import (
	"path"
	"strconv"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/gpuwright/gpuwright/internal/host"
)

// DevicePluginDir does not follow the kubelet's --root-dir, though it can be a link into it.
const DevicePluginDir = "/var/lib/kubelet/device-plugins"

// usualSockets are tried after the one that the kubelet names. The stock containerd's is last, since
// a host with a runtime of its distribution's own often has Docker's containerd there too.
var usualSockets = []string{
	"/run/k3s/containerd/containerd.sock",
	"/var/snap/microk8s/common/run/containerd.sock",
	"/run/k0s/containerd.sock",
	"/run/crio/crio.sock",
	"/run/cri-dockerd.sock",
	"/run/containerd/containerd.sock",
}

// kubeletSockets returns the CRI sockets that running kubelets name, by flag or in their config file.
func kubeletSockets(root host.Root) []string {
	processes, _ := root.ReadDir("/proc")
	var sockets []string
	for _, process := range processes {
		dir := path.Join("/proc", process.Name())
		if _, err := strconv.Atoi(process.Name()); err != nil || root.Value(path.Join(dir, "comm")) != "kubelet" {
			continue
		}
		args := strings.Split(root.Value(path.Join(dir, "cmdline")), "\x00")
		endpoint := flagValue(args, "--container-runtime-endpoint")
		if endpoint == "" {
			endpoint = configuredEndpoint(root, flagValue(args, "--config"))
		}
		if endpoint != "" {
			sockets = append(sockets, strings.TrimPrefix(endpoint, "unix://"))
		}
	}
	return sockets
}

func configuredEndpoint(root host.Root, configFile string) string {
	var config struct {
		Endpoint string `json:"containerRuntimeEndpoint"`
	}
	content, err := root.ReadFile(configFile)
	if err != nil || yaml.Unmarshal(content, &config) != nil {
		return ""
	}
	return config.Endpoint
}

// flagValue returns the last value of a flag, in either of its spellings.
func flagValue(args []string, name string) (value string) {
	for i, arg := range args {
		if joined, found := strings.CutPrefix(arg, name+"="); found {
			value = joined
		} else if arg == name && i+1 < len(args) {
			value = args[i+1]
		}
	}
	return value
}
