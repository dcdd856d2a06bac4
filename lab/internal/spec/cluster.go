package spec

import (
	"fmt"
	"strconv"
	"strings"
)

// Kubernetes is a pinned release of Kubernetes 1.
type Kubernetes struct {
	Minor int `json:"minor"`
	Patch int `json:"patch"`
	// FromSource is set for a release that is built from Go modules, not taken from conda-forge.
	FromSource bool `json:"fromSource"`
}

var (
	newestPackaged = Kubernetes{Minor: 34, Patch: 3}
	builtWithGo    = Kubernetes{Minor: 37, Patch: 2, FromSource: true}
	releases       = []Kubernetes{
		{Minor: 30, Patch: 3}, {Minor: 31, Patch: 4}, {Minor: 32, Patch: 3}, {Minor: 33, Patch: 4},
		newestPackaged, builtWithGo,
	}
)

// String returns the full version, such as 1.34.3.
func (k Kubernetes) String() string { return fmt.Sprintf("1.%d.%d", k.Minor, k.Patch) }

func (k Kubernetes) series() string { return "1." + strconv.Itoa(k.Minor) }

// ParseKubernetes finds the release for a version such as 1.34.
// The empty version means the newest that is quick to get, or else the one that Go alone can build.
func ParseKubernetes(version string, haveMicromamba bool) (Kubernetes, error) {
	if version == "" {
		if haveMicromamba {
			return newestPackaged, nil
		}
		return builtWithGo, nil
	}
	wanted := strings.TrimPrefix(version, "v")
	var known []string
	for _, release := range releases {
		known = append(known, release.series())
		if wanted != release.series() && wanted != release.String() {
			continue
		}
		if !release.FromSource && !haveMicromamba {
			return Kubernetes{}, fmt.Errorf("--kubernetes=%s comes from conda-forge, and micromamba is not on PATH: install it, or use --kubernetes=%s",
				version, builtWithGo.series())
		}
		return release, nil
	}
	return Kubernetes{}, fmt.Errorf("unknown Kubernetes version %q: use %s", version, list(known))
}

// PodSecurity is a level of the Pod Security Standards.
type PodSecurity string

// ParsePodSecurity checks the name of a level.
func ParsePodSecurity(level string) (PodSecurity, error) {
	return oneOf[PodSecurity]("pod security level", level, "privileged", "baseline", "restricted")
}

// Cluster holds the settings that apply to a whole lab.
type Cluster struct {
	Kubernetes      Kubernetes `json:"kubernetes"`
	AllowPrivileged bool       `json:"allowPrivileged"`
	// PodSecurity is enforced in every namespace but kube-system that has no label of its own.
	PodSecurity PodSecurity `json:"podSecurity"`
	// MutatingPolicies turns on mutating admission policies in the releases that have them in beta.
	MutatingPolicies bool `json:"mutatingPolicies,omitempty"`
	// Audited is a group of users whose requests the API server logs.
	Audited string `json:"audited,omitempty"`
}
