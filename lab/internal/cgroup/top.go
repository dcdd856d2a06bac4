package cgroup

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Top is the group that holds a whole lab. Its place is known before it is made, so that it can be recorded first.
type Top struct {
	Group
	// service is the transient systemd service that owns the group, if there is one.
	service string
}

// PlanTop picks the place of a lab's group.
//
// On cgroup v2, systemd enables a controller only while one of its units asks for it, and with nobody logged in none asks for
// cpu. So the group is a service with Delegate=yes there: it has every controller, and outlives the login or service that made it.
func PlanTop(ctx context.Context, name string) (Top, error) {
	if fileSystem(Root) != unix.CGROUP2_SUPER_MAGIC || !systemdIsRunning() {
		parent, err := nearest()
		return Top{Group: parent.Child(name)}, err
	}
	slice, err := systemdProperty(ctx, "system.slice", "ControlGroup")
	service := name + ".service"
	return Top{Group: Group{filepath.Join(Root, slice, service)}, service: service}, err
}

// Create makes the group, and hands all of its controllers to its children. Destroy also ends the service.
func (t Top) Create(ctx context.Context) error {
	var err error
	if t.service == "" {
		err = t.Group.Create()
	} else {
		err = t.startService(ctx)
	}
	if err != nil {
		return err
	}
	return t.delegate()
}

// startService runs an idle process, as systemd keeps a service's group only while its main process lives.
func (t Top) startService(ctx context.Context) error {
	if _, err := output(ctx, "systemd-run", "--unit="+t.service, "--slice=system.slice", "--collect", "--service-type=exec",
		"--property=Delegate=yes", "--property=TasksMax=infinity",
		"--property=OOMPolicy=continue", // A pod that runs out of memory must not end the lab.
		"sleep", "infinity"); err != nil {
		return err
	}
	mainPID, err := systemdProperty(ctx, t.service, "MainPID")
	if err != nil {
		return err
	}
	pid, err := strconv.Atoi(mainPID)
	if err != nil || pid == 0 {
		return errors.Join(fmt.Errorf("%s has no main process", t.service), err)
	}
	// A group that holds a process cannot hand out controllers.
	idle := t.Child("idle")
	if err := idle.Create(); err != nil {
		return err
	}
	return idle.Add(pid)
}

// systemdIsRunning is the check of sd_booted(3).
func systemdIsRunning() bool {
	_, err := os.Stat("/run/systemd/system")
	return err == nil
}

func systemdProperty(ctx context.Context, unit, property string) (string, error) {
	return output(ctx, "systemctl", "show", "--value", "--property="+property, unit)
}

func output(ctx context.Context, program string, args ...string) (string, error) {
	stdout, err := exec.CommandContext(ctx, program, args...).Output()
	if failure, ok := errors.AsType[*exec.ExitError](err); ok {
		return "", fmt.Errorf("%s: %w: %s", program, err, failure.Stderr)
	}
	return strings.TrimSpace(string(stdout)), err
}
