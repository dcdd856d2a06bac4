//go:build linux && cgo

package main

import (
	"debug/elf"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/NVIDIA/go-nvml/pkg/nvml"
	"github.com/NVIDIA/nvidia-container-toolkit/pkg/lookup"
	"github.com/NVIDIA/nvidia-container-toolkit/pkg/nvcdi"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/host"
	"github.com/gpuwright/gpuwright/internal/probe"
)

const (
	nvmlSoname = "libnvidia-ml.so.1"
	cudaSoname = "libcuda.so.1"
)

// locateLibrary finds one of the driver's libraries, and refuses unless the module is loaded:
// as root, NVIDIA's libraries would otherwise load it and make device nodes.
func locateLibrary(soname string) (path, loadedVersion string, err error) {
	loadedVersion = host.Root("/").LoadedDriver()
	paths, err := lookup.NewLibraryLocator(lookup.WithLogger(silent{}), lookup.WithRoot("/")).Locate(soname)
	installed := err == nil && len(paths) > 0
	switch {
	case loadedVersion == "" && installed:
		return "", "", probe.Fail(v1alpha1.ReasonDriverNotLoaded, "The host has %s, but the nvidia kernel module is not loaded", paths[0])
	case loadedVersion == "":
		return "", "", probe.Fail(v1alpha1.ReasonDriverNotInstalled, "The host has an NVIDIA GPU, but no nvidia kernel module is loaded and %s is not installed", soname)
	case !installed:
		return "", "", probe.Fail(v1alpha1.ReasonDriverIncomplete,
			"Kernel module %s is loaded, but %s is neither in the usual directories nor in the linker's cache", loadedVersion, soname)
	}
	for _, path := range paths {
		if strings.HasSuffix(path, ".so."+loadedVersion) {
			return path, loadedVersion, nil
		}
	}
	return paths[0], loadedVersion, nil
}

func openNVML(flags uint32) (nvml.Interface, error) {
	path, loadedVersion, err := locateLibrary(nvmlSoname)
	if err != nil {
		return nil, err
	}
	library := nvml.New(nvml.WithLibraryPath(path))
	switch result := library.InitWithFlags(flags); result {
	case nvml.SUCCESS:
		return library, nil
	case nvml.ERROR_LIB_RM_VERSION_MISMATCH:
		_, libraryVersion, _ := strings.Cut(filepath.Base(path), ".so.")
		return nil, probe.Fail(v1alpha1.ReasonDriverVersionMismatch,
			"The loaded kernel module is %s and the installed libraries are %s", loadedVersion, libraryVersion)
	default:
		return nil, fmt.Errorf("NVML (%s) did not start: %w", path, result)
	}
}

func describeDriver() (*probe.Driver, error) {
	// With no GPU attached, no one card can hang this.
	library, err := openNVML(nvml.INIT_FLAG_NO_ATTACH)
	if err != nil {
		return nil, err
	}
	defer func() { _ = library.Shutdown() }()
	if _, _, err := locateLibrary(cudaSoname); err != nil {
		return nil, err
	}

	version, result := library.SystemGetDriverVersion()
	if result != nvml.SUCCESS {
		return nil, fmt.Errorf("NVML gave no driver version: %w", result)
	}
	driver := &probe.Driver{Version: version, Sonames: map[string]string{}}
	if cuda, result := library.SystemGetCudaDriverVersion(); result == nvml.SUCCESS {
		driver.CUDAVersion = fmt.Sprintf("%d.%d", cuda/1000, cuda%1000/10)
	}

	generator, err := newEditsGenerator(library)
	if err != nil {
		return nil, err
	}
	edits, err := generator.GetCommonEdits()
	if err != nil {
		return nil, fmt.Errorf("listing the driver's files: %w", err)
	}
	driver.Edits = *edits.ContainerEdits
	for _, mount := range driver.Edits.Mounts {
		if soname := readSoname(mount.HostPath); soname != "" {
			driver.Sonames[mount.HostPath] = soname
		}
	}
	return driver, nil
}

func newEditsGenerator(library nvml.Interface) (nvcdi.Interface, error) {
	options := []nvcdi.Option{
		nvcdi.WithMode(nvcdi.ModeNvml),
		nvcdi.WithNvmlLib(library),
		nvcdi.WithLogger(silent{}),
		nvcdi.WithNVIDIACDIHookPath("/" + probe.HookName),
		// This hook loads NVML, which a static program cannot be relied on to do.
		nvcdi.WithDisabledHooks("apply-cuda-memory-limits"),
		// That library is a second way to learn what NVML tells, and one more that can hang.
		nvcdi.WithFeatureFlags(nvcdi.FeatureDisableNvsandboxUtils),
	}
	if ldconfig, err := host.Root("/").LookPath("ldconfig"); err == nil {
		options = append(options, nvcdi.WithLdconfigPath(ldconfig))
	}
	return nvcdi.New(options...)
}

func readSoname(path string) string {
	if !strings.Contains(filepath.Base(path), ".so") {
		return ""
	}
	file, err := elf.Open(path)
	if err != nil {
		return ""
	}
	defer func() { _ = file.Close() }()
	if names, err := file.DynString(elf.DT_SONAME); err == nil && len(names) == 1 {
		return names[0]
	}
	return ""
}

// silent drops nvcdi's log, which is dozens of warnings about optional files on a healthy host.
type silent struct{}

func (silent) Debugf(string, ...any)   {}
func (silent) Errorf(string, ...any)   {}
func (silent) Info(...any)             {}
func (silent) Infof(string, ...any)    {}
func (silent) Warning(...any)          {}
func (silent) Warningf(string, ...any) {}
func (silent) Tracef(string, ...any)   {}
