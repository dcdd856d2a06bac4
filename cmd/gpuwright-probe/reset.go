//go:build linux && cgo

package main

import (
	"bytes"
	"context"
	"fmt"
	"os/exec"
	"strings"
	"syscall"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/node/probe"
)

// reset runs nvidia-smi, since NVML has no call for it.
func (f finder) reset(pciAddress, smi string, mounts *privateMounts) error {
	library, err := f.locate(nvmlSoname)
	if err != nil {
		return err
	}
	run := func(args ...string) (string, error) {
		cmd := exec.CommandContext(context.Background(), smi, append(args, "-i", pciAddress)...)
		// A search path would also bring in the glibc of a driver image.
		cmd.Env = []string{"LD_PRELOAD=" + library.path}
		cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
		output, err := cmd.CombinedOutput()
		if err != nil && bytes.Contains(output, []byte("being used by one or more other processes")) {
			err = probe.Fail(v1alpha1.ReasonRepairBlocked, "nvidia-smi says that another program holds the GPU, such as a monitoring tool")
		} else if err != nil {
			err = fmt.Errorf("nvidia-smi failed (%w): %s", err, output)
		}
		return string(output), err
	}
	// Another card that hangs must not hold this up.
	mounts.maskOtherGPUs(machine, pciAddress)
	if _, err = run("--gpu-reset"); err == nil {
		return nil
	}
	// The persistence daemon counts as a user of the card.
	if mode, _ := run("--query-gpu=persistence_mode", "--format=csv,noheader"); strings.TrimSpace(mode) == "Enabled" {
		_, _ = run("-pm", "0")
		defer func() { _, _ = run("-pm", "1") }()
		_, err = run("--gpu-reset")
	}
	// The masks must not be what fails it.
	if err != nil && mounts.unmask() {
		_, err = run("--gpu-reset")
	}
	return err
}
