// Package proc starts the lab's long-lived processes and finds them again.
package proc

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// ErrGone means that a process has ended.
var ErrGone = errors.New("the process has ended")

// ID names one process for good: the kernel reuses a PID, but not with the same start time in the same boot.
// The zero ID names no process.
type ID struct {
	PID       int    `json:"pid"`
	StartTime string `json:"startTime"`
	BootID    string `json:"bootID"`
}

// Identify returns the ID of the live process that has this PID now.
func Identify(pid int) (ID, error) {
	stat, err := os.ReadFile("/proc/" + strconv.Itoa(pid) + "/stat")
	if err != nil {
		return ID{}, ErrGone
	}
	startTime, err := parseStartTime(string(stat))
	if err != nil {
		return ID{}, err
	}
	bootID, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil {
		return ID{}, err
	}
	return ID{PID: pid, StartTime: startTime, BootID: strings.TrimSpace(string(bootID))}, nil
}

func parseStartTime(stat string) (string, error) {
	// Fields are counted from the end of the command name, which may hold spaces and parentheses.
	const stateField, startTimeField = 0, 19
	fields := strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:])
	if len(fields) <= startTimeField {
		return "", fmt.Errorf("unexpected process status %q", stat)
	}
	if state := fields[stateField]; state == "Z" || state == "X" {
		return "", ErrGone
	}
	return fields[startTimeField], nil
}

// Alive reports whether the process is still running.
func (id ID) Alive() bool {
	now, err := Identify(id.PID)
	return err == nil && now == id
}

// Signal sends a signal to this process and never to a later one with its PID.
func (id ID) Signal(signal unix.Signal) error {
	return id.withPidfd(func(fd int) error { return unix.PidfdSendSignal(fd, signal, nil, 0) })
}

func (id ID) withPidfd(use func(fd int) error) error {
	if id == (ID{}) {
		return ErrGone
	}
	fd, err := unix.PidfdOpen(id.PID, 0)
	if err == nil {
		defer func() { _ = unix.Close(fd) }()
	}
	// Checked after the open, so that the descriptor is known to refer to this process.
	if !id.Alive() {
		return ErrGone
	}
	if err == nil {
		err = use(fd)
	}
	if errors.Is(err, unix.ESRCH) {
		return ErrGone
	}
	return err
}
