package userspace

import (
	"cmp"
	"path"
	"runtime"
	"strings"
)

// Layout says where a host keeps the driver, in paths relative to its root. The zero value is Ubuntu's.
type Layout struct {
	LibDir string `json:"libDir,omitempty"`
	BinDir string `json:"binDir,omitempty"`
	// DataDir takes the firmware and the files of Vulkan, EGL and OpenCL, which are otherwise spread over /usr and /etc.
	DataDir string `json:"dataDir,omitempty"`
	// Uncached keeps the libraries out of the linker's configuration and cache.
	Uncached bool `json:"uncached,omitempty"`
	// NoHelper leaves out nvidia-modprobe.
	NoHelper bool `json:"noHelper,omitempty"`
}

func multiarchDir() string {
	if runtime.GOARCH == "arm64" {
		return "usr/lib/aarch64-linux-gnu"
	}
	return "usr/lib/x86_64-linux-gnu"
}

func (l Layout) libDir() string { return cmp.Or(l.LibDir, multiarchDir()) }

func (l Layout) program(name string) string { return path.Join(cmp.Or(l.BinDir, "usr/bin"), name) }

// dataFile returns the place of a file that Ubuntu has at usual.
func (l Layout) dataFile(usual string) string {
	if l.DataDir == "" {
		return usual
	}
	for _, dir := range []string{"usr/share/", "usr/lib/", "etc/"} {
		usual = strings.TrimPrefix(usual, dir)
	}
	return path.Join(l.DataDir, usual)
}
