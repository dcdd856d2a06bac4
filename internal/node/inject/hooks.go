package inject

import (
	"maps"
	"path"
	"slices"
	"strings"

	cdi "tags.cncf.io/container-device-interface/specs-go"

	"github.com/gpuwright/gpuwright/internal/node/inject/hookchain"
)

// NVIDIA's commands of the hook.
const (
	linkCommand   = "create-symlinks"
	compatCommand = "enable-cuda-compat"
	cacheCommand  = "update-ldcache"
)

// completeHooks puts our own steps before the one that rebuilds the linker cache. It changes the hooks that it is given.
func (d *Description) completeHooks(hooks []*cdi.Hook) (completed []*cdi.Hook) {
	for _, hook := range hooks {
		if slices.Contains(hook.Args, compatCommand) && d.NoForwardCompatibility { // NVIDIA's command does not look at the card
			continue
		}
		if slices.Contains(hook.Args, cacheCommand) {
			for _, args := range [][]string{d.linkArgs(), d.hostDriverArgs()} {
				step := *hook
				step.Args = slices.Concat(hook.Args[:1], args)
				completed = append(completed, &step)
			}
			if len(d.Driver.Libraries32) > 0 {
				hook.Args = slices.Concat(hook.Args, []string{"--folder", libraryDirs32[0]})
			}
		}
		completed = append(completed, hook)
	}
	return completed
}

// linkArgs makes the paths that the driver's files are asked for by, and that an image may lack.
func (d *Description) linkArgs() []string {
	targets := map[string]string{}
	// The linker cache finds a library only under its own names, so links such as libGLX_indirect.so.0 are repeated in each image layout.
	for link, library := range d.links() {
		if strings.HasPrefix(path.Base(link), hookchain.Stem(library.ContainerPath)) {
			continue
		}
		for _, alias := range containerPaths(link) {
			if alias != link {
				targets[alias] = library.ContainerPath
			}
		}
	}
	for _, mount := range d.Driver.Edits.Mounts {
		for alias, library := range d.Driver.Aliases {
			if library == mount.HostPath && alias != mount.ContainerPath && alias != d.loadedAs(mount) {
				targets[alias] = mount.ContainerPath
			}
		}
	}
	args := []string{linkCommand}
	for _, link := range slices.Sorted(maps.Keys(targets)) {
		args = append(args, "--link", targets[link]+"::"+link)
	}
	return args
}

// hostDriverArgs names the libraries of which an image's copy has the same SONAME, and so could be loaded instead.
func (d *Description) hostDriverArgs() []string {
	args := []string{hookchain.HostDriverCommand, "--version", d.Driver.Version}
	if !d.NoForwardCompatibility {
		args = append(args, "--forward-compatibility")
	}
	for _, loader := range slices.Compact(slices.Sorted(maps.Values(d.Driver.Loaders))) {
		args = append(args, "--loader", loader)
	}
	for _, mount := range d.Driver.Edits.Mounts {
		if strings.HasSuffix(mount.HostPath, d.Driver.Version) && !strings.HasSuffix(d.loadedAs(mount), d.Driver.Version) {
			args = append(args, mount.ContainerPath)
		}
	}
	return args
}
