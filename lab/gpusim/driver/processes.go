package driver

import "cmp"

// Process is where the node's PID namespace has a process.
type Process struct {
	// PID is 0 for a process that has ended.
	PID uint64
	// Nested is true for one that lives in a namespace of its own, such as a pod's.
	Nested bool
	// Cgroups has the inodes of its cgroup v2 and of the parents.
	Cgroups []uint64
}

func (d *Driver) locate(s *session) Process {
	if d.FindProcess == nil || s.pidNamespace == 0 {
		return Process{PID: s.pid}
	}
	if s.process.PID == 0 {
		s.process = d.FindProcess(s.pidNamespace, s.pid)
	}
	return s.process
}

// pidSeenBy returns the PID that one session's process has for another's, or 0 if it is out of sight.
func (d *Driver) pidSeenBy(viewer, s *session) uint64 {
	switch {
	case viewer.pidNamespace == s.pidNamespace:
		return s.pid
	case d.locate(viewer).Nested:
		return 0
	}
	return d.locate(s).PID
}

// processes has an item for each process and MIG device that share a context.
func (c call) processes() (fields, error) {
	type user struct {
		owner *session
		place
	}
	var users []user
	used, load := map[user]uint64{}, map[user]uint64{}
	for _, context := range c.gpu.contextsOn(c.device) {
		u := user{context.owner, placeOf(context.device)}
		if used[u] == 0 {
			users = append(users, u)
		}
		used[u] += c.gpu.bytesOf(context)
		// An MPS client's work is its server's.
		load[user{cmp.Or(u.owner.clientOf, u.owner), u.place}] += context.load
	}
	var items []fields
	for _, u := range users {
		if pid := c.driver.pidSeenBy(c.session, u.owner); pid != 0 {
			items = append(items, fields{"pid": pid, "used": used[u], "load": min(load[u], 100), "gi": u.gpuInstance, "ci": u.computeInstance, "mps": u.owner.clientOf != nil})
		}
	}
	reply := listReply(items)
	reply["migEnabled"] = c.mig().Enabled
	reply["sampled"] = c.gpu.model.SamplesActivity() && c.gpu.reading(processSamples) > 0 && !c.mig().Enabled
	return reply, nil
}

func (c call) setLoad() (fields, error) {
	context, err := c.context()
	if err != nil {
		return nil, err
	}
	if c.arguments[1] > 100 {
		return nil, errInvalid
	}
	if context.load = c.arguments[1]; c.session.clientOf != nil {
		context.load = min(context.load, c.session.clientOf.serves.threadPercent)
	}
	return fields{}, nil
}
