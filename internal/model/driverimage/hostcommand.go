package driverimage

import (
	"cmp"
	"fmt"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
)

// HostAdvice says how the node's own package manager installs a driver, or nothing where that is not known.
func HostAdvice(report *v1alpha1.Report) string {
	oldest := oldestDropped(report.GPUs)
	pick := func(current, old, kepler string) string {
		switch {
		case oldest.last == 470:
			return kepler
		case oldest.only == v1alpha1.KernelModuleProprietary:
			return old
		}
		return current
	}
	var command, from string
	switch cmp.Or(report.Platform, &v1alpha1.Platform{}).OSID {
	case "ubuntu":
		command = "ubuntu-drivers install --gpgpu" + pick("", " nvidia:580-server", " nvidia:470-server")
	case "debian":
		command = "apt install linux-headers-$(uname -r) " + pick("nvidia-driver", "nvidia-driver", "nvidia-tesla-470-driver") + " firmware-misc-nonfree"
		from = "Debian's non-free components"
	case "rhel", "rocky", "almalinux", "ol", "centos", "amzn", "fedora":
		command, from = pick("dnf install nvidia-open", "dnf install cuda-drivers-580", ""), "NVIDIA's CUDA repository"
	case "sles", "opensuse-leap":
		command, from = pick("zypper install nvidia-open", "zypper install cuda-drivers-580", ""), "NVIDIA's CUDA repository"
	}
	switch {
	case command == "":
		return ""
	case from == "":
		return fmt.Sprintf("The host's own command is `%s`", command)
	}
	return fmt.Sprintf("With %s enabled, the host's own command is `%s`", from, command)
}
