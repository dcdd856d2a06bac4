//go:build linux && cgo

package main

import (
	"cmp"
	"path/filepath"
	"strings"

	"github.com/NVIDIA/nvidia-container-toolkit/pkg/lookup"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/model/distro"
	"github.com/gpuwright/gpuwright/internal/node/host"
	"github.com/gpuwright/gpuwright/internal/node/probe"
)

const (
	nvmlSoname = "libnvidia-ml.so.1"
	cudaSoname = "libcuda.so.1"

	// machine is the host, once it has been entered.
	machine = host.Root("/")
)

// finder finds the driver's libraries, in its place alone if it has one.
type finder struct{ probe.Place }

// library is one of the driver's.
type library struct {
	path, loadedVersion string
	// hidden is true where neither the usual directories nor the linker's cache lead to it.
	hidden bool
}

// searches lists the places to look, in turn. An empty one stands for the usual directories and the linker's cache.
// They are root's own, never ones that a process or a pattern suggests: what is found there runs as root.
func (f finder) searches() [][]string {
	if f.Root != "" {
		return [][]string{nil}
	}
	if f.Dir != "" {
		return [][]string{{f.Dir}}
	}
	dirs := distro.DriverDirs()
	// An install under a prefix is often known only by a link to its nvidia-smi.
	if link, err := machine.LookPath("nvidia-smi"); err == nil {
		if program, err := filepath.EvalSymlinks(link); err == nil {
			prefix := filepath.Dir(filepath.Dir(program))
			dirs = append(dirs, filepath.Join(prefix, "lib64"), filepath.Join(prefix, "lib"))
		}
	}
	return [][]string{nil, dirs}
}

func (f finder) search(name string) (found library) {
	for _, dirs := range f.searches() {
		paths, _ := lookup.NewLibraryLocator(lookup.WithLogger(silent), lookup.WithRoot(cmp.Or(f.Root, "/")), lookup.WithSearchPaths(dirs...)).Locate(name)
		for _, path := range paths {
			if found.path == "" || !machine.AllowsPrograms(found.path) {
				found = library{path: path, hidden: dirs != nil}
			}
		}
		if found.path != "" && machine.AllowsPrograms(found.path) {
			break
		}
	}
	return found
}

// locate prefers the library of the loaded module's version, wherever that is. It refuses unless the module
// is loaded: as root, NVIDIA's libraries would otherwise load it and make device nodes.
func (f finder) locate(soname string) (library, error) {
	loadedVersion := machine.LoadedDriver()
	found := f.search(strings.TrimSuffix(soname, "1") + loadedVersion)
	if found.path == "" {
		found = f.search(soname)
	}
	found.loadedVersion = loadedVersion
	where := "in the usual directories or the linker's cache"
	if f.Root != "" {
		where = "in " + f.Root
	} else if f.Dir != "" {
		where = "in " + f.Dir + ", which a GPUPolicy names"
	}
	switch {
	case loadedVersion == "" && found.path != "":
		return found, probe.Fail(v1alpha1.ReasonDriverNotLoaded, "The host has %s, but the nvidia kernel module is not loaded", found.path)
	case loadedVersion == "":
		return found, probe.Fail(v1alpha1.ReasonDriverNotInstalled, "The host has an NVIDIA GPU, but no nvidia kernel module is loaded and %s is not installed", soname)
	case found.path == "":
		return found, probe.Fail(v1alpha1.ReasonDriverIncomplete, "Kernel module %s is loaded, but %s is not %s", loadedVersion, soname, where)
	case !machine.AllowsPrograms(found.path):
		return found, probe.Fail(v1alpha1.ReasonDriverIncomplete, "%s is on a noexec mount, from which no library can be loaded", found.path)
	}
	return found, nil
}
