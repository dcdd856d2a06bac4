//go:build linux && cgo

package main

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"

	nvlib "github.com/NVIDIA/go-nvlib/pkg/nvlib/device"
	"github.com/NVIDIA/go-nvml/pkg/nvml"
	"github.com/NVIDIA/nvidia-container-toolkit/pkg/nvcdi"
	"github.com/sirupsen/logrus"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/model/distro"
	"github.com/gpuwright/gpuwright/internal/node/driverfiles"
	"github.com/gpuwright/gpuwright/internal/node/probe"
)

// driver is an open NVML, and where it came from.
type driver struct {
	nvml.Interface
	library
	root string
}

func (f finder) openNVML(flags uint32) (*driver, error) {
	found, err := f.locate(nvmlSoname)
	if err != nil {
		return nil, err
	}
	opened := &driver{nvml.New(nvml.WithLibraryPath(found.path)), found, f.Root}
	switch result := opened.InitWithFlags(flags); result {
	case nvml.SUCCESS:
		return opened, nil
	case nvml.ERROR_LIB_RM_VERSION_MISMATCH:
		_, libraryVersion, _ := strings.Cut(filepath.Base(found.path), ".so.")
		return nil, probe.Fail(v1alpha1.ReasonDriverVersionMismatch,
			"The loaded kernel module is %s and the installed libraries are %s", found.loadedVersion, libraryVersion)
	default:
		return nil, fmt.Errorf("NVML (%s) did not start: %w", found.path, result)
	}
}

// has reports whether the library has a function. A call to one that it lacks would kill the process.
func (d *driver) has(symbol string) bool { return d.Extensions().LookupSymbol(symbol) == nil }

func (d *driver) nvlib() nvlib.Interface { return nvlib.New(d.Interface) }

func (f finder) describeDriver() (*probe.Driver, error) {
	// With no GPU attached, no one card can hang this.
	library, err := f.openNVML(nvml.INIT_FLAG_NO_ATTACH)
	if err != nil {
		return nil, err
	}
	defer func() { _ = library.Shutdown() }()
	if _, err := f.locate(cudaSoname); err != nil {
		return nil, err
	}

	version, result := library.SystemGetDriverVersion()
	if result != nvml.SUCCESS {
		return nil, fmt.Errorf("NVML gave no driver version: %w", result)
	}
	described := &probe.Driver{Version: version, LibraryDir: filepath.Dir(library.path)}
	if cuda, result := library.SystemGetCudaDriverVersion(); result == nvml.SUCCESS {
		described.CUDAVersion = fmt.Sprintf("%d.%d", cuda/1000, cuda%1000/10)
	}

	generator, err := library.editsGenerator()
	if err != nil {
		return nil, err
	}
	edits, err := generator.GetCommonEdits()
	if err != nil {
		return nil, fmt.Errorf("listing the driver's files: %w", err)
	}
	described.Edits = *edits.ContainerEdits
	driverfiles.Complete(described, f.Root)
	described.MultiUserMPS = hasMultiUserMPS(described)
	return described, nil
}

func (d *driver) editsGenerator() (nvcdi.Interface, error) {
	options := []nvcdi.Option{
		nvcdi.WithMode(nvcdi.ModeNvml),
		nvcdi.WithNvmlLib(d.Interface),
		nvcdi.WithLogger(silent),
		nvcdi.WithNVIDIACDIHookPath("/" + probe.HookName),
		// This hook loads NVML, which a static program cannot be relied on to do.
		nvcdi.WithDisabledHooks("apply-cuda-memory-limits"),
		// That library is a second way to learn what NVML tells, and one more that can hang.
		nvcdi.WithFeatureFlags(nvcdi.FeatureDisableNvsandboxUtils),
	}
	if ldconfig, err := machine.LookPath("ldconfig"); err == nil {
		options = append(options, nvcdi.WithLdconfigPath(ldconfig))
	}
	if d.root != "" {
		return nvcdi.New(append(options, nvcdi.WithDriverRoot(d.root), nvcdi.WithDevRoot("/"))...)
	}
	dir := filepath.Dir(d.path)
	if d.hidden {
		options = append(options, nvcdi.WithLibrarySearchPaths([]string{dir}))
	}
	// A driver under a prefix has its programs and its ICD files there too, and nvcdi learns of such places only so.
	var programDirs, dataDirs []string
	for prefix := dir; !slices.Contains([]string{"/", "/usr", "/usr/lib", "/lib"}, prefix); prefix = filepath.Dir(prefix) {
		programDirs, dataDirs = append(programDirs, prefix+"/bin", prefix), append(dataDirs, prefix, prefix+"/etc", prefix+"/share")
	}
	if err := errors.Join(
		os.Setenv("PATH", strings.Join(append(programDirs, distro.ProgramDirs...), ":")),
		os.Setenv("XDG_DATA_DIRS", strings.Join(append(dataDirs, "/usr/local/share", "/usr/share"), ":")),
	); err != nil {
		return nil, err
	}
	return nvcdi.New(options...)
}

// silent drops nvcdi's log, which is dozens of warnings about optional files on a healthy host.
var silent = &logrus.Logger{Out: io.Discard, Level: logrus.PanicLevel}
