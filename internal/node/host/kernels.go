package host

import (
	"path"
	"regexp"
	"strings"

	"github.com/gpuwright/gpuwright/internal/base/text"
)

// numbers are what two releases of one flavor, such as generic or +debug, differ in.
var numbers = regexp.MustCompile(`[-0-9._]`)

// NextKernel returns the newest installed kernel of the running one's flavor, if that is newer. Boot loaders choose it by default.
func (r Root) NextKernel() (next string) {
	newest := r.Kernel()
	entries, _ := r.ReadDir("/lib/modules")
	for _, entry := range entries {
		// A kernel that has been removed often leaves its directory.
		release, dir := entry.Name(), path.Join("/lib/modules", entry.Name())
		if numbers.ReplaceAllString(release, "") == numbers.ReplaceAllString(newest, "") && text.CompareVersions(release, newest) > 0 &&
			r.Exists(dir+"/modules.dep") && (r.Exists("/boot/vmlinuz-"+release) || r.Exists(dir+"/vmlinuz")) {
			newest, next = release, release
		}
	}
	return next
}

// packagedModule knows Debian's names too, such as nvidia-current-uvm.
var packagedModule = regexp.MustCompile(`/nvidia[-a-z0-9]*-uvm\.ko`)

// HasDriverFor reports whether the host has NVIDIA's modules for a kernel.
func (r Root) HasDriverFor(kernel string) bool {
	return packagedModule.MatchString(r.Value(path.Join("/lib/modules", kernel, "modules.dep")))
}

// BuildsWith names the package manager of a host that can build a driver, or make where it has only a compiler.
func (r Root) BuildsWith() string {
	// An image-based system may have dnf, and no packages for its kernel.
	if r.Exists("/run/ostree-booted") || r.OSRelease("OSTREE_VERSION") != "" {
		return ""
	}
	// Each of these can be installed on the others' systems too.
	switch family := r.OSRelease("ID") + " " + r.OSRelease("ID_LIKE"); {
	case (strings.Contains(family, "debian") || strings.Contains(family, "ubuntu")) && r.HasProgram("apt-get"):
		return "apt"
	case (strings.Contains(family, "fedora") || strings.Contains(family, "rhel")) && r.HasProgram("dnf"):
		return "dnf"
	case strings.Contains(family, "suse") && r.HasProgram("zypper"):
		return "zypper"
	case r.HasProgram("make") && r.HasProgram("gcc"):
		return "make"
	}
	return ""
}
