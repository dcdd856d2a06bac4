package platform

import (
	"context"
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"
)

// PluginSocket is gpuwright's in the device plugin directory.
const PluginSocket = "gpuwright.sock"

// knownRival matches the sockets of NVIDIA's device plugin and its forks, of Google's, and of NVIDIA's DRA driver.
// The plugin API cannot be asked which resource a socket serves, and a second ListAndWatch would steal its health events.
var knownRival = regexp.MustCompile(`(?i)^(nvidia-?(gpu|mig)|nvidia\.sock|gpu\.nvidia\.com)`)

// Rival says in words which other plugin offers the node's GPUs, if one does.
// ours lists the devices that gpuwright itself may have told the kubelet of.
func (k *Kubelet) Rival(ctx context.Context, ours []string) string {
	var strangers []string
	for _, dir := range []string{k.DevicePluginDir, path.Join(k.RootDir, "plugins_registry")} {
		entries, _ := k.root.ReadDir(dir)
		for _, entry := range entries {
			name, known := entry.Name(), knownRival.MatchString(entry.Name())
			if entry.Type() != fs.ModeSocket || name == KubeletSocket || name == PluginSocket || !known && dir != k.DevicePluginDir {
				continue
			}
			pid, err := k.root.Listener(ctx, path.Join(dir, name))
			if err != nil {
				continue // left by a plugin that has gone
			}
			if program := k.root.Command(pid)[0]; program != "" {
				name = fmt.Sprintf("%s (%s, process %d)", name, path.Base(program), pid)
			}
			if known {
				return name
			}
			strangers = append(strangers, name)
		}
	}
	if len(strangers) == 0 {
		return ""
	}
	// Any of these could serve network cards. The kubelet knows whether one of them serves GPUs.
	offered, _ := k.offeredGPUs(ctx)
	if slices.ContainsFunc(offered, func(id string) bool { return !slices.Contains(ours, id) }) {
		return strings.Join(strangers, " or ")
	}
	return ""
}
