// Package driverfiles completes nvcdi's list of a driver's files, for hosts that keep them in unusual places.
package driverfiles

import (
	"bytes"
	"debug/elf"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	cdi "tags.cncf.io/container-device-interface/specs-go"

	"github.com/gpuwright/gpuwright/internal/node/inject/hookchain"
	"github.com/gpuwright/gpuwright/internal/node/probe"
)

// libraryDirs are where distributions have the libraries that are not beside NVML: Debian's private ones, and everybody's 32-bit ones.
var libraryDirs = []string{"/usr/lib/*-linux-gnu", "/usr/lib/*-linux-gnu/nvidia/current", "/usr/lib64", "/usr/lib32", "/usr/lib"}

// absoluteLibrary matches a library's path in a file that tells Vulkan, EGL or OpenCL what to load.
var absoluteLibrary = regexp.MustCompile(`(?m)(?:^|")(/[^"\s]*\.so[^"\s/]*)`)

// Complete adds the files that nvcdi has missed, and notes what the files need in order to work in a container.
// It takes out those that cannot. The driver's paths are under root, if that is set.
func Complete(driver *probe.Driver, root string) {
	driver.Sonames, driver.Aliases, driver.Loaders = map[string]string{}, map[string]string{}, map[string]string{}
	if mountNamed(driver, "nvidia-smi") == nil {
		driver.Undelivered = append(driver.Undelivered, "Pods lack nvidia-smi: it is neither in the usual directories nor near the driver's libraries")
	}
	addLibraries(driver, root)
	addDenoiserWeights(driver)
	for _, mount := range driver.Edits.Mounts {
		if strings.Contains(path.Base(mount.HostPath), ".so") {
			noteSoname(driver, mount.HostPath)
		}
	}
	driver.Edits.Mounts = slices.DeleteFunc(driver.Edits.Mounts, func(mount *cdi.Mount) bool {
		err := noteNeeds(driver, mount)
		if err != nil {
			driver.Undelivered = append(driver.Undelivered, fmt.Sprintf("Pods lack %s: %v", path.Base(mount.HostPath), err))
		}
		return err != nil
	})
}

// mountNamed finds a file by its own name or by its SONAME.
func mountNamed(driver *probe.Driver, name string) *cdi.Mount {
	for _, mount := range driver.Edits.Mounts {
		if path.Base(mount.HostPath) == name || driver.Sonames[mount.HostPath] == name {
			return mount
		}
	}
	return nil
}

func addLibraries(driver *probe.Driver, root string) {
	nvml := mountNamed(driver, "libnvidia-ml.so."+driver.Version)
	if nvml == nil {
		return
	}
	prefix := path.Dir(driver.LibraryDir)
	dirs := []string{prefix + "/lib", prefix + "/lib32", prefix + "/lib64"}
	for _, dir := range libraryDirs {
		dirs = append(dirs, root+dir)
	}
	for _, dir := range dirs {
		found, _ := filepath.Glob(dir + "/lib*.so." + driver.Version)
		for _, library := range found {
			name := path.Base(library)
			switch class := classOf(library); {
			case class == elf.ELFCLASS64 && mountNamed(driver, name) == nil:
				beside := path.Join(path.Dir(nvml.ContainerPath), name)
				driver.Edits.Mounts = append(driver.Edits.Mounts, &cdi.Mount{HostPath: library, ContainerPath: beside, Options: nvml.Options})
			case class == elf.ELFCLASS32 && !slices.ContainsFunc(driver.Libraries32, func(known string) bool { return path.Base(known) == name }):
				driver.Libraries32 = append(driver.Libraries32, library)
				noteSoname(driver, library)
			}
		}
	}
}

// addDenoiserWeights covers the first of the two places where OptiX looks for them, which is beside its library. nvcdi knows only the second.
func addDenoiserWeights(driver *probe.Driver) {
	const name = "nvoptix.bin"
	optix := mountNamed(driver, "libnvoptix.so."+driver.Version)
	if optix == nil || mountNamed(driver, name) != nil {
		return
	}
	weights := path.Join(path.Dir(optix.HostPath), name)
	if _, err := os.Stat(weights); err == nil {
		driver.Edits.Mounts = append(driver.Edits.Mounts, &cdi.Mount{HostPath: weights, ContainerPath: "/usr/share/nvidia/" + name, Options: optix.Options})
	}
}

func classOf(library string) elf.Class {
	file, err := elf.Open(library)
	if err != nil {
		return elf.ELFCLASSNONE
	}
	defer func() { _ = file.Close() }()
	return file.Class
}

func noteSoname(driver *probe.Driver, library string) {
	file, err := elf.Open(library)
	if err != nil {
		return
	}
	defer func() { _ = file.Close() }()
	if names, err := file.DynString(elf.DT_SONAME); err == nil && len(names) == 1 {
		driver.Sonames[library] = names[0]
	}
}

// noteNeeds records the paths that a file names and that only the host has. It returns why a container cannot be given them.
func noteNeeds(driver *probe.Driver, mount *cdi.Mount) error {
	switch extension := path.Ext(mount.HostPath); {
	case probe.IsProgram(mount.ContainerPath):
		noteLoader(driver, mount.HostPath)
	case extension == ".json" || extension == ".icd":
		return noteAliases(driver, mount.HostPath)
	}
	return nil
}

func noteLoader(driver *probe.Driver, program string) {
	file, err := elf.Open(program)
	if err != nil {
		driver.Undelivered = append(driver.Undelivered, fmt.Sprintf("Pods lack whatever %s runs: it is a script", program))
		return
	}
	defer func() { _ = file.Close() }()
	for _, segment := range file.Progs {
		if segment.Type != elf.PT_INTERP {
			continue
		}
		name, err := io.ReadAll(segment.Open())
		if loader := string(bytes.TrimRight(name, "\x00")); err == nil && loader != hookchain.Loader {
			driver.Loaders[program] = loader
		}
	}
}

func noteAliases(driver *probe.Driver, configuration string) error {
	content, err := os.ReadFile(configuration)
	if err != nil {
		return err
	}
	for _, match := range absoluteLibrary.FindAllSubmatch(content, -1) {
		alias := path.Clean(string(match[1]))
		library := mountNamed(driver, path.Base(alias))
		if resolved, err := filepath.EvalSymlinks(alias); library == nil && err == nil {
			library = mountNamed(driver, path.Base(resolved))
		}
		if library == nil {
			return fmt.Errorf("it names %s, which is not among the driver's libraries", alias)
		}
		driver.Aliases[alias] = library.HostPath
	}
	return nil
}
