//go:build linux && cgo

package main

import (
	"errors"
	"io/fs"
	"os"

	"github.com/NVIDIA/go-nvml/pkg/dl"

	"github.com/gpuwright/gpuwright/internal/node/probe"
)

// reach judges what the runtime has given this container, and leaves the GPU itself to the other checks. It returns an exit code.
func reach(deviceNodes []string) int {
	for _, node := range deviceNodes {
		if _, err := os.OpenFile(node, os.O_RDWR, 0); errors.Is(err, fs.ErrPermission) || errors.Is(err, fs.ErrNotExist) {
			return probe.ExitNoDevice
		}
	}
	for _, library := range []string{cudaSoname, nvmlSoname} {
		if dl.New(library, dl.RTLD_LAZY).Open() != nil {
			return probe.ExitNoLibrary
		}
	}
	return 0
}
