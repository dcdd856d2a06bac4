package inventory

import (
	"path"
	"slices"
	"strings"

	cdi "tags.cncf.io/container-device-interface/specs-go"

	"github.com/gpuwright/gpuwright/internal/node/host"
)

// StillTrue reports, without running a probe, whether the driver and these GPUs still are as surveyed.
func (s *Survey) StillTrue(root host.Root, uuids []string) bool {
	if s.Driver == nil || root.LoadedDriver() != s.LoadedDriver || !editsHold(root, &s.Driver.Edits) {
		return false
	}
	for _, uuid := range uuids {
		at := slices.IndexFunc(s.Cards, func(card Card) bool { return card.Probed != nil && card.Has(uuid) })
		if at < 0 || !s.Cards[at].stillTrue(root) || !editsHold(root, new(s.Cards[at].Probed.MIGEdits[uuid])) {
			return false
		}
	}
	return true
}

// RuntimeRestarted reports whether the runtime has started again since the survey, perhaps with other settings.
func (s *Survey) RuntimeRestarted(root host.Root) bool {
	return s.Runtime != nil && s.Runtime.Restarted(root)
}

func (c *Card) stillTrue(root host.Root) bool {
	for _, node := range c.Probed.Edits.DeviceNodes {
		if name, isDRM := strings.CutPrefix(node.Path, "/dev/dri/"); isDRM && !root.Exists(path.Join("/sys/bus/pci/devices", c.PCIAddress, "drm", name)) {
			return false
		}
	}
	minor, err := root.DeviceMinorWithin(c.PCIAddress)
	return err == nil && minor == c.Probed.Minor && editsHold(root, &c.Probed.Edits)
}

func editsHold(root host.Root, edits *cdi.ContainerEdits) bool {
	for _, node := range edits.DeviceNodes {
		if number, err := root.DeviceNumber(node.Path); err != nil || int64(number.Major) != node.Major || int64(number.Minor) != node.Minor {
			return false
		}
		if info, err := root.Stat(node.Path); err != nil || node.FileMode != nil && info.Mode().Perm() != node.FileMode.Perm() {
			return false
		}
	}
	return !slices.ContainsFunc(edits.Mounts, func(mount *cdi.Mount) bool { return !root.Exists(mount.HostPath) })
}
