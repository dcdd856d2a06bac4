package host

import (
	"cmp"
	"fmt"
	"strings"
)

// Cgroups has the path of a process's group in each hierarchy. Only cgroup v1 has the first two.
type Cgroups struct {
	Devices, Systemd string
	Unified          string
}

// Cgroups is empty for a process that has ended.
func (r Root) Cgroups(pid int) (groups Cgroups) {
	for line := range strings.Lines(r.Value(fmt.Sprintf("/proc/%d/cgroup", pid))) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(fields) < 3 {
			continue
		}
		switch fields[1] {
		case "devices":
			groups.Devices = fields[2]
		case "name=systemd":
			groups.Systemd = fields[2]
		case "":
			groups.Unified = fields[2]
		}
	}
	return groups
}

// UnitOf names the systemd service that a process runs in, or nothing.
func (r Root) UnitOf(pid int) string {
	groups := r.Cgroups(pid)
	return cmp.Or(serviceIn(groups.Systemd), serviceIn(groups.Unified))
}

func serviceIn(group string) (unit string) {
	for part := range strings.SplitSeq(group, "/") {
		if strings.HasSuffix(part, ".service") {
			unit = part
		} else if strings.HasSuffix(part, ".scope") { // a node that is a container in an outer host's service
			unit = ""
		}
	}
	return unit
}
