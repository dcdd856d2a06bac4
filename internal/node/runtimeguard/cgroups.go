package runtimeguard

import (
	"log/slog"
	"os"
	"path"
	"strconv"
	"strings"

	"github.com/gpuwright/gpuwright/internal/node/host"
)

// devicesHierarchy exists only with cgroup v1.
const devicesHierarchy = "/sys/fs/cgroup/devices"

// rehomeContainers puts containers back in their own device cgroups. systemd moves a pod's sandbox up into the pod's slice,
// and containerd 1 at its next start takes a container with an empty device cgroup for dead, and so has the pod made anew.
func rehomeContainers(root host.Root) {
	if !root.Exists(devicesHierarchy) {
		return
	}
	for _, pid := range root.PIDs() {
		groups := root.Cgroups(pid)
		if !strings.HasPrefix(path.Base(groups.Systemd), "cri-containerd-") || groups.Devices != path.Dir(groups.Systemd) {
			continue
		}
		members, err := root.Path(path.Join(devicesHierarchy, groups.Systemd, "cgroup.procs"))
		if err == nil {
			err = os.WriteFile(members, []byte(strconv.Itoa(pid)), 0o600)
		}
		slog.Info("returning a container's process to its device cgroup", "pid", pid, "err", err)
	}
}
