package distro

import (
	"fmt"
	"regexp"
	"strings"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
)

var enterpriseKernel = regexp.MustCompile(`\.el([0-9]+)`)

// SystemTag is how the tags of NVIDIA's driver images name a node's system.
func SystemTag(platform *v1alpha1.Platform) string {
	major, _, _ := strings.Cut(platform.OSVersion, ".")
	switch id := platform.OSID; {
	case id == "rhel" || id == "rocky":
		return id + major
	case id == "rhcos" && platform.OSVersion == "4.17":
		return "rhel9" // which NVIDIA's images for it were, for as long as it published any
	case id == "scos" || id == "centos" && platform.OSTreeVersion != "":
		// OKD's Driver Toolkit brings the kernel's packages, and RHEL's image the rest.
		if match := enterpriseKernel.FindStringSubmatch(platform.Kernel); match != nil {
			return "rhel" + match[1]
		}
	}
	return platform.OSID + platform.OSVersion
}

// OlderSystemTag is how they did until April 2026, when each minor release of RHEL had its own.
func OlderSystemTag(platform *v1alpha1.Platform) string {
	if platform.OSID == "rhel" || platform.OSID == "rhcos" {
		return platform.OSID + platform.OSVersion
	}
	return SystemTag(platform)
}

var systemTag = regexp.MustCompile(`^([a-z]+)(\d[\d.]*)$`)

// PlatformNamed reads a system as NVIDIA's tags name it.
func PlatformNamed(system, kernel string) (*v1alpha1.Platform, error) {
	match := systemTag.FindStringSubmatch(system)
	if match == nil {
		return nil, fmt.Errorf("%q is not a system as NVIDIA's tags name them, such as ubuntu24.04 or rhel9", system)
	}
	return &v1alpha1.Platform{OS: system, OSID: match[1], OSVersion: match[2], Kernel: kernel}, nil
}

// BuildsInToolkit reports whether a system that is known only by such a name has its driver built in the cluster's Driver Toolkit.
func BuildsInToolkit(platform *v1alpha1.Platform) bool { return platform.OSID == "rhcos" }
