package gputest

import (
	"context"
	"errors"
	"os"
	"runtime"
)

func checkHost(_ context.Context, m *machine) {
	platform := m.survey.Platform
	m.host.note("system", "%s, Linux %s, %s", platform.OS, platform.Kernel, runtime.GOARCH)
	m.host.note("machine", "%s", platform.Machine)
	m.host.note("is a container", "%t", m.survey.InContainer)
	switch {
	case os.Geteuid() != 0:
		m.host.note("run as", "an ordinary user")
	case hasOneUser():
		m.host.note("run as", "one user, in a user namespace")
	default:
		m.host.note("run as", "root")
	}
	m.host.skips("resets, MIG changes, power limits and loading a driver", errors.New("they change the machine"))
}
