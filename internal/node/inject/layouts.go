package inject

import (
	"cmp"
	"path"
	"runtime"
	"slices"
	"strings"

	cdi "tags.cncf.io/container-device-interface/specs-go"

	"github.com/gpuwright/gpuwright/internal/node/probe"
)

const rhelLibraryDir = "/usr/lib64"

// libraryDirs are searched by glibc without any cache, in Debian's layout and in RHEL's.
// The image cannot be seen from here, so every library goes into both.
var libraryDirs = []string{
	"/usr/lib/" + map[string]string{"amd64": "x86_64", "arm64": "aarch64"}[runtime.GOARCH] + "-linux-gnu",
	rhelLibraryDir,
}

// libraryDirs32 are the same for 32-bit programs, in Debian's layout and in Arch's. RHEL's is where Arch has 64-bit libraries.
var libraryDirs32 = []string{"/usr/lib/i386-linux-gnu", "/usr/lib32"}

// containerPaths says where an image of any layout looks for a file that CDI would put at name.
func containerPaths(name string) []string {
	dir, file := path.Split(name)
	switch parent := path.Base(dir); {
	case probe.IsProgram(name):
		return []string{path.Join("/usr/bin", file)}
	case !strings.Contains(file, ".so") || strings.Contains(dir, "/xorg/"):
		return []string{name}
	case parent == "vdpau" || parent == "gbm":
		file = path.Join(parent, file)
	}
	var paths []string
	for _, dir := range libraryDirs {
		paths = append(paths, path.Join(dir, file))
	}
	return paths
}

// loadedAs is the container path of a mount, with a library's file name replaced by its SONAME.
func (d *Description) loadedAs(mount *cdi.Mount) string {
	if soname := d.Driver.Sonames[mount.HostPath]; soname != "" {
		return path.Join(path.Dir(mount.ContainerPath), path.Base(soname))
	}
	return mount.ContainerPath
}

// libraries32 maps the paths of the 32-bit libraries in one directory of a container to the host's files.
func (d *Description) libraries32(dir string) map[string]string {
	sources := map[string]string{}
	for _, library := range d.Driver.Libraries32 {
		sources[path.Join(dir, path.Base(cmp.Or(d.Driver.Sonames[library], library)))] = library
	}
	return sources
}

// links maps each link that the driver's hooks make, from "--link target::link", to the mount that it ends at.
func (d *Description) links() map[string]*cdi.Mount {
	targets := map[string]string{}
	for _, hook := range d.Driver.Edits.Hooks {
		for _, arg := range hook.Args {
			if target, link, isLink := strings.Cut(arg, "::"); isLink && slices.Contains(hook.Args, linkCommand) {
				if !path.IsAbs(target) {
					target = path.Join(path.Dir(link), target)
				}
				targets[link] = target
			}
		}
	}
	mounts := map[string]*cdi.Mount{}
	for _, mount := range d.Driver.Edits.Mounts {
		mounts[mount.ContainerPath], mounts[d.loadedAs(mount)] = mount, mount
	}
	links := map[string]*cdi.Mount{}
	for link, target := range targets {
		// Links can lead to links; a chain longer than their number is a loop.
		for range len(targets) {
			if mount, found := mounts[target]; found {
				links[link] = mount
				break
			}
			target = targets[target]
		}
	}
	return links
}
