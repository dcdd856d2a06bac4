package main

import (
	"fmt"
	"log/slog"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const watchdogTimeout = 15 * time.Second

// startWatchdog has the kernel kill this process once it has been frozen, or stuck, for the timeout.
// A liveness probe cannot do that: the kubelet acts on probes in the same loop that waits, without a deadline, for a device plugin's answer.
func startWatchdog(timeout time.Duration, stuck func() bool) error {
	// This is the kernel's struct sigevent, in which zero asks for a signal.
	event := struct {
		_      uintptr
		signal int32
		_      [52]byte
	}{signal: int32(unix.SIGKILL)}
	var timer int32
	if _, _, errno := unix.Syscall(unix.SYS_TIMER_CREATE, unix.CLOCK_MONOTONIC, uintptr(unsafe.Pointer(&event)), uintptr(unsafe.Pointer(&timer))); errno != 0 {
		return fmt.Errorf("creating the watchdog's timer: %w", errno)
	}
	postpone := func() {
		expiry := unix.ItimerSpec{Value: unix.NsecToTimespec(timeout.Nanoseconds())}
		_, _, _ = unix.Syscall6(unix.SYS_TIMER_SETTIME, uintptr(timer), 0, uintptr(unsafe.Pointer(&expiry)), 0, 0, 0) // fails only for bad arguments
	}
	postpone()
	go func() {
		for range time.Tick(timeout / 5) {
			if stuck() {
				slog.Error("the agent is stuck, and will be killed so that it starts again", "in", timeout)
				return
			}
			postpone()
		}
	}()
	return nil
}
