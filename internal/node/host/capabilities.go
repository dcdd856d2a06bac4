package host

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"strings"
)

// MakeMIGDevices makes the node in /dev/nvidia-caps of each GPU instance and compute instance. NVML leaves that to
// nvidia-modprobe, which a host with a driver of ours does not have.
func (j *Journal) MakeMIGDevices() (failures error) {
	major, registered := j.root.CharMajor("nvidia-caps")
	dir, err := j.root.Path("/proc/driver/nvidia/capabilities")
	if !registered || err != nil {
		return nil
	}
	for _, pattern := range []string{"gpu*/mig/gi*/access", "gpu*/mig/gi*/ci*/access"} {
		files, _ := filepath.Glob(filepath.Join(dir, pattern))
		for _, file := range files {
			if minor, mode, valid := parseCapability(j.root.Value("/proc/driver/nvidia/capabilities" + strings.TrimPrefix(file, dir))); valid {
				failures = errors.Join(failures, j.makeDevice(fmt.Sprint("/dev/nvidia-caps/nvidia-cap", minor), DeviceNumber{major, minor}, mode))
			}
		}
	}
	return failures
}

func parseCapability(content string) (minor uint32, mode fs.FileMode, valid bool) {
	_, err := fmt.Sscanf(content, "DeviceFileMinor: %d\nDeviceFileMode: %d", &minor, &mode)
	return minor, mode.Perm(), err == nil
}
