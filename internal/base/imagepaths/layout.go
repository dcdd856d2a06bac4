// Package imagepaths says where things are in gpuwright's image.
package imagepaths

// The programs.
const (
	Daemon = "/usr/bin/gpuwrightd"
	Probe  = "/usr/bin/gpuwright-probe"
	Hook   = "/usr/bin/gpuwright-hook"
)
