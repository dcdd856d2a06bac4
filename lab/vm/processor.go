package vm

import (
	"context"
	"runtime"
	"strconv"
	"strings"
	"time"
)

// processor is how qemu runs the guest's code.
type processor struct {
	description          string
	qemuArgs, kernelArgs []string
}

var kvm = processor{
	description: "KVM",
	qemuArgs:    []string{"-accel", "kvm", "-cpu", "host", "-smp", strconv.Itoa(min(runtime.NumCPU(), 4))},
}

var emulation = processor{
	description: "emulation",
	qemuArgs: []string{
		"-accel", "tcg",
		// A busy guest's clock advances by a nanosecond for each instruction. So the timeouts of Kubernetes and gpuwright
		// hold however slow or loaded this machine is. qemu then runs one thread, and a second processor would gain nothing.
		"-icount", "shift=0",
		// qemu emulates AVX and the cipher instructions of later models more slowly than the plain code that they replace.
		"-cpu", "Nehalem",
	},
	// An emulated processor does not speculate, and qemu translates a program anew for each address that it is loaded at.
	kernelArgs: []string{"mitigations=off", "norandmaps"},
}

// pickProcessor tries the kernel on KVM, since some nested hypervisors offer a /dev/kvm on which a stock kernel hangs.
func pickProcessor(ctx context.Context, kernel string) processor {
	ctx, cancel := context.WithTimeout(ctx, 15*time.Second)
	defer cancel()
	var console strings.Builder
	err := boot{kernel: kernel, qemuArgs: append([]string{"-m", "256M"}, kvm.qemuArgs...)}.run(ctx, &console)
	// With no disk, this is as far as a kernel gets.
	if err == nil && strings.Contains(console.String(), "Unable to mount root fs") {
		return kvm
	}
	return emulation
}
