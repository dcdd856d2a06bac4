package inject

import (
	"errors"
	"fmt"
	"path"
	"strings"

	deviceplugin "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
)

// ErrOutOfDate means that a pod's containers can never start again.
var ErrOutOfDate = errors.New(v1alpha1.AllocationOutOfDate)

// isOurs tells gpuwright's answers from those of NVIDIA's plugin, which never turns its own runtime off.
func isOurs(answer *deviceplugin.ContainerAllocateResponse) bool {
	return answer.GetEnvs()[visibleDevices] == noInjection
}

// CheckReplay says whether an earlier answer still gives a container its own GPUs and a whole driver.
// It compares what the answer means on the host, so that a release that words answers differently refuses nothing.
func (d *Description) CheckReplay(earlier *deviceplugin.ContainerAllocateResponse, uuids []string, exists func(hostPath string) bool) error {
	if _, err := d.Answer(uuids); err != nil {
		return err
	}
	if err := d.checkReplay(earlier, uuids, exists); err != nil {
		return fmt.Errorf("%w: %w. Delete the pod so that it is allocated again", ErrOutOfDate, err)
	}
	return nil
}

func (d *Description) checkReplay(earlier *deviceplugin.ContainerAllocateResponse, uuids []string, exists func(string) bool) error {
	if isOurs(earlier) && len(earlier.GetCdiDevices()) > 0 && d.Method != v1alpha1.InjectionCDI {
		return errors.New("it needs CDI, which this node no longer uses")
	}
	for _, device := range earlier.GetDevices() {
		if !exists(device.GetHostPath()) {
			return fmt.Errorf("%s is gone", device.GetHostPath())
		}
		// The host path of NVIDIA's plugin may be in its driver pod's own /dev.
		if path := device.GetContainerPath(); !d.anyHas(uuids, path) && (d.anyHas(d.UUIDs(), path) || belongsToOneGPU(path)) {
			return fmt.Errorf("the devices were renumbered, and %s is now another GPU", device.GetHostPath())
		}
	}
	for _, mount := range earlier.GetMounts() {
		source := mount.GetHostPath()
		// An upgrade can leave the old files behind.
		oldCUDA := path.Base(mount.GetContainerPath()) == "libcuda.so.1" && d.Driver.Sonames[source] == ""
		if oldCUDA || !exists(source) {
			return fmt.Errorf("the driver is now %s, and %s is no part of it", d.Driver.Version, source)
		}
	}
	return nil
}

func (d *Description) anyHas(uuids []string, devicePath string) bool {
	for _, uuid := range uuids {
		for _, node := range d.GPUs[uuid].DeviceNodes {
			if node.Path == devicePath {
				return true
			}
		}
	}
	return false
}

// belongsToOneGPU recognizes the nodes of a card that is not described, because it cannot be asked.
func belongsToOneGPU(devicePath string) bool {
	return strings.HasPrefix(devicePath, "/dev/dri/") || strings.HasPrefix(devicePath, "/dev/nvidia-caps/") ||
		strings.TrimRight(devicePath, "0123456789") == "/dev/nvidia"
}
