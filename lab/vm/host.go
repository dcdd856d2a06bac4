package vm

import (
	"context"
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/gpuwright/gpuwright/lab/internal/cache"
	"github.com/gpuwright/gpuwright/lab/internal/guest"
	"github.com/gpuwright/gpuwright/lab/internal/parts"
	"github.com/gpuwright/gpuwright/lab/internal/spec"
)

const hostMemory = "6G"

// Host is a virtual machine that can host a lab: a fresh Debian, with systemd, cgroup v2 and a security module.
type Host struct {
	cache    cache.Cache
	debian   parts.DebianHost
	settings guest.Settings
	// selinuxPolicy is a directory that is laid over the root, under SELinux.
	selinuxPolicy string
}

// PrepareHost returns the machine, first adding to the cache what it and a lab in it need.
func PrepareHost(ctx context.Context, c cache.Cache, kubernetes spec.Kubernetes, security spec.SecurityModule) (Host, error) {
	h := Host{cache: c, settings: guest.Settings{Kubernetes: kubernetes, Security: security}}
	var err error
	if h.settings.Parts, err = parts.Fetch(ctx, c, kubernetes); err != nil {
		return Host{}, err
	}
	if h.debian, err = parts.FetchDebianHost(ctx, c); err != nil {
		return Host{}, err
	}
	switch security {
	case spec.AppArmor:
		h.settings.Parts.AppArmor, err = parts.FetchAppArmor(ctx, c)
	case spec.SELinux:
		h.selinuxPolicy, err = c.Get(ctx, selinuxPolicy(h.debian))
	}
	return h, err
}

// Run boots the machine afresh, runs the program as a systemd service and returns its exit code.
func (h Host) Run(ctx context.Context, program Program, timeout time.Duration, stdout, stderr io.Writer) (int, error) {
	h.cache.Log.Printf("making the virtual machine's disk")
	disk, err := h.makeDisk(ctx, program)
	if err != nil {
		return 0, fmt.Errorf("make the virtual machine's disk: %w", err)
	}
	defer func() { _ = disk.Close() }()

	cpu := pickProcessor(ctx, h.debian.Kernel())
	h.cache.Log.Printf("booting with %s, under %s", h.settings.Security, cpu.description)
	return boot{
		kernel: h.debian.Kernel(),
		root:   disk,
		qemuArgs: slices.Concat(cpu.qemuArgs, []string{
			"-m", hostMemory,
			"-drive", "id=root,if=none,format=raw,cache=unsafe,file=" + rootPath, "-device", "nvme,drive=root,serial=root",
		}),
		kernelArgs: slices.Concat(cpu.kernelArgs, []string{
			"root=/dev/nvme0n1", "rootwait", "rw", "systemd.unit=" + hostService,
			"security=" + string(h.settings.Security), "enforcing=1",
			// The kernel's log keeps every denial of the security module, for a test to read.
			"log_buf_len=16M", "sysctl.kernel.printk_ratelimit=0",
		}),
	}.runProgram(ctx, program, timeout, stdout, stderr)
}
