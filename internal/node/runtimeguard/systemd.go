package runtimeguard

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"runtime/debug"
	"time"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/gpuwright/gpuwright/internal/node/cri"
	"github.com/gpuwright/gpuwright/internal/node/host"
)

const (
	// Command is the daemon's argument for Run.
	Command = "guard"
	// RecoverCommand is that for Recover.
	RecoverCommand = "guard-recover"

	unitName = "gpuwright-guard.service"
	unitFile = "/etc/systemd/system/" + unitName
	unitLink = "/etc/systemd/system/multi-user.target.wants/" + unitName

	// restartTimeout allows for a control plane that starts in the same service.
	restartTimeout = 5 * time.Minute
	answerTimeout  = 90 * time.Second
	callTimeout    = 30 * time.Second
	poll           = 250 * time.Millisecond
)

// The service counts as started once Recover has run, so the runtime waits for that and no more.
const unit = `# gpuwright keeps this file only while it changes the container runtime.
[Unit]
Description=gpuwright's guard for a change to the container runtime
Before=%[1]s
RequiresMountsFor=%[2]s ` + host.StateDir + `
StartLimitIntervalSec=0

[Service]
ExecStartPre=%[2]s ` + RecoverCommand + `
ExecStart=%[2]s ` + Command + `
Restart=on-failure
RestartSec=2
`

func programIn(dir string) string { return path.Join(dir, "gpuwright-guard") }

// Usable returns why a restart of this unit is not safe, or nil.
func Usable(ctx context.Context, root host.Root, unit string) error {
	if unit == "" {
		return errors.New("the runtime is not run by systemd")
	}
	if !root.CanHoldFiles(unitFile) {
		return errors.New("the host cannot hold a service in /etc/systemd/system")
	}
	mode, err := systemctl(ctx, root, "show", "--property=KillMode", "--value", unit)
	if err == nil && mode != "process" && mode != "none" {
		return fmt.Errorf("%s has KillMode=%s, so its restart would end the node's containers", unit, mode)
	}
	return err
}

// Begin installs the guard, as a copy of source in dir, and then hands it a transaction.
func Begin(ctx context.Context, root host.Root, source, dir string, t *Transaction) error {
	if err := install(root, source, dir, t); err != nil {
		return err
	}
	t.Phase, t.BootID = Ready, root.BootID()
	if err := root.SaveState(stateFile, stateFormat, t); err != nil {
		return err
	}
	return Resume(ctx, root, source, dir, t)
}

// Resume has the guard run, unless it does. systemd loads a new unit by itself, and a daemon-reload can take devices from containers.
func Resume(ctx context.Context, root host.Root, source, dir string, t *Transaction) error {
	if !root.Exists(programIn(dir)) || !root.Exists(unitLink) {
		if err := install(root, source, dir, t); err != nil {
			return err
		}
	}
	_, err := systemctl(ctx, root, "start", "--no-block", unitName)
	return err
}

func install(root host.Root, source, dir string, t *Transaction) error {
	defer debug.FreeOSMemory()
	program, err := os.ReadFile(source)
	if err != nil {
		return err
	}
	if err := root.Put(host.File{Path: programIn(dir), Content: program, Mode: 0o755, SELinuxLabel: host.ProgramLabel}); err != nil {
		return err
	}
	if err := root.Put(host.File{Path: unitFile, Content: fmt.Appendf(nil, unit, t.Unit, programIn(dir)), Mode: 0o644}); err != nil {
		return err
	}
	return root.Link(unitFile, unitLink)
}

// Dismiss removes the guard, and then its finished transaction.
func Dismiss(ctx context.Context, root host.Root, dir string) error {
	// Resume may have started it just as it finished, and without its program it would be restarted for ever.
	_, _ = systemctl(ctx, root, "stop", unitName)
	for _, file := range []string{unitLink, unitFile, programIn(dir), path.Join(host.StateDir, stateFile)} {
		if err := root.Remove(file); err != nil {
			return err
		}
	}
	return nil
}

func systemctl(ctx context.Context, root host.Root, args ...string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return root.Ask(ctx, "systemctl", args...)
}

// Service is a runtime that systemd runs.
type Service struct{ Root host.Root }

// Restart implements Runtime.
func (s Service) Restart(ctx context.Context, unit string) error {
	_, _ = systemctl(ctx, s.Root, "reset-failed", unit) // which lifts the limit on starts
	ctx, cancel := context.WithTimeout(ctx, restartTimeout)
	defer cancel()
	return s.Root.Run(ctx, "systemctl", "restart", unit)
}

// Await implements Runtime.
func (s Service) Await(ctx context.Context, socket string, since *cri.Runtime) (*cri.Runtime, cri.Settings, error) {
	deadline := time.Now().Add(answerTimeout)
	for {
		var settings cri.Settings
		var runtime *cri.Runtime
		err := errors.New("it has not restarted")
		if since == nil || since.Restarted(s.Root) {
			runtime, settings, err = cri.AskSettings(ctx, s.Root, socket)
		}
		// containerd runs on without a CRI plugin that has refused its settings.
		if err == nil || status.Code(err) == codes.Unimplemented || time.Now().After(deadline) {
			return runtime, settings, err
		}
		select {
		case <-ctx.Done():
			return nil, nil, ctx.Err()
		case <-time.After(poll):
		}
	}
}
