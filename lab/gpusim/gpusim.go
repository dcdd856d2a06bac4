package gpusim

import (
	"context"
	"errors"
	"io"
	"net"

	"github.com/gpuwright/gpuwright/lab/gpusim/driver"
	"github.com/gpuwright/gpuwright/lab/gpusim/hardware"
)

const (
	// IP is where the simulated libraries look for the driver. Each node has it
	// as a local address (a /32 on lo), so a pod's default route leads to its own node's.
	IP = "10.77.255.1"
	// Address is the TCP address for the listener that [Serve] takes.
	Address = IP + ":7195"
	// DefaultDriverVersion is the version of a node's host driver.
	DefaultDriverVersion = "580.178.04"
)

type (
	// Hardware says which GPUs a node has. The zero value means none.
	Hardware = hardware.Spec
	// Status is what the control command `status` prints as JSON.
	Status = driver.Status
	// GPUStatus is one GPU's part of a [Status].
	GPUStatus = driver.GPUStatus
)

// ParseHardware reads "2xA100", "8xH100", "1xT4", "0" and the like.
func ParseHardware(text string) (Hardware, error) { return hardware.ParseSpec(text) }

// Artifacts locates the compiled programs and libraries.
type Artifacts struct {
	// CacheDir is the directory that was given to [Build].
	CacheDir string `json:"cacheDir"`
	// Dir holds the build for [DefaultDriverVersion].
	Dir string `json:"dir"`
}

// CUDACheck returns the path of cuda-check, a workload for images that have glibc.
func (a Artifacts) CUDACheck() string { return a.Dir + "/cuda-check" }

// Build compiles the libraries and programs with gcc, unless cacheDir has them already.
func Build(ctx context.Context, cacheDir string) (Artifacts, error) {
	return Artifacts{}, errors.ErrUnsupported
}

// Config describes a node to [Create].
type Config struct {
	// Name seeds the UUIDs and serial numbers, so it must differ between nodes.
	Name     string   `json:"name"`
	Hardware Hardware `json:"hardware"`
	// HostDriver has the first boot install [DefaultDriverVersion] into the node's root.
	HostDriver bool `json:"hostDriver"`
	// Lib64 puts the libraries in /usr/lib64, as on RHEL, and not in Ubuntu's multiarch directory.
	Lib64     bool      `json:"lib64"`
	Artifacts Artifacts `json:"artifacts"`
}

// Create records a new node's hardware in stateDir, which it makes. The
// directory belongs to this package and must outlive the node's reboots.
func Create(stateDir string, config Config) error { return errors.ErrUnsupported }

// Boot mounts the simulated hardware under root and makes its device nodes.
// Call it at each boot in the node's private mount namespace, after the root
// and its /proc, /sys and /dev are mounted and before pivot_root.
func Boot(ctx context.Context, stateDir, root string) error { return errors.ErrUnsupported }

// Serve acts as the node's kernel driver for one boot, until ctx ends, and
// closes the listener. Root is the running node's root as the caller sees it:
// /proc/PID/root of the node's PID 1. Serve may start before [Boot] has run.
func Serve(ctx context.Context, stateDir, root string, listener net.Listener) error {
	return errors.ErrUnsupported
}

// ControlUsage lists the commands that [Control] takes.
const ControlUsage = ``

// Control runs the words after `lab gpu NODE` against a running node and writes
// any output to out. It works from any network namespace.
func Control(ctx context.Context, stateDir string, words []string, out io.Writer) error {
	return errors.ErrUnsupported
}
