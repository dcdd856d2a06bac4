// Package cgroup confines the lab's processes, on cgroup v1, v2 and hybrid hosts.
// Membership of the lab's group is also the proof that a process is the lab's to end.
package cgroup

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gpuwright/gpuwright/lab/internal/wait"
)

const destroyTimeout = time.Minute

// Group is a control group: its directory in each hierarchy.
type Group []string

// Child returns the group of that name below g, without making it.
func (g Group) Child(name string) Group {
	child := make(Group, len(g))
	for i, dir := range g {
		child[i] = filepath.Join(dir, name)
	}
	return child
}

// Create makes the group.
func (g Group) Create() error {
	for _, dir := range g {
		if err := os.Mkdir(dir, 0o755); err != nil {
			return fmt.Errorf("make a cgroup (the lab needs a writable %s): %w", Root, err)
		}
		if !isV1Cpuset(dir) {
			continue
		}
		// A new v1 cpuset is empty and takes no process.
		for _, file := range []string{"cpuset.cpus", "cpuset.mems"} {
			value, err := os.ReadFile(filepath.Join(filepath.Dir(dir), file))
			if err != nil {
				return err
			}
			if err := write(dir, file, string(value)); err != nil {
				return err
			}
		}
	}
	return nil
}

func isV1Cpuset(dir string) bool {
	_, err := os.Stat(filepath.Join(dir, "cpuset.cpus"))
	return err == nil && fileSystem(dir) == unix.CGROUP_SUPER_MAGIC
}

// delegate hands all of the group's v2 controllers to its children. It can then hold no process itself.
func (g Group) delegate() error {
	for _, dir := range g {
		if fileSystem(dir) != unix.CGROUP2_SUPER_MAGIC {
			continue
		}
		controllers, err := os.ReadFile(filepath.Join(dir, "cgroup.controllers"))
		if err != nil {
			return err
		}
		for controller := range strings.FieldsSeq(string(controllers)) {
			if err := write(dir, "cgroup.subtree_control", "+"+controller); err != nil {
				return err
			}
		}
	}
	return nil
}

// Favor gives the group this many times the CPU of a sibling, when all want more than there is.
func (g Group) Favor(times int) {
	for _, dir := range g {
		// At most one hierarchy has one of these files, whose defaults are 1024 and 100.
		_ = write(dir, "cpu.shares", strconv.Itoa(1024*times))
		_ = write(dir, "cpu.weight", strconv.Itoa(100*times))
	}
}

// Add moves a process into the group.
func (g Group) Add(pid int) error {
	for _, dir := range g {
		if err := write(dir, "cgroup.procs", strconv.Itoa(pid)); err != nil {
			return err
		}
	}
	return nil
}

// Thaw resumes all that is frozen in and below the group. On cgroup v1 even SIGKILL waits for that.
func (g Group) Thaw() {
	for _, dir := range g.subtree() {
		_ = write(dir, "freezer.state", "THAWED") // Only one hierarchy has the file.
	}
}

// KillAtOnce leaves no process the time to react to another's end. It does nothing before Linux 5.14, or with no v2 hierarchy.
func (g Group) KillAtOnce() {
	for _, dir := range g {
		_ = write(dir, "cgroup.kill", "1")
	}
}

// Destroy kills every process in and below the group and removes it. The group need not exist.
func (g Group) Destroy(ctx context.Context) error {
	return wait.Until(ctx, destroyTimeout, func(context.Context) error {
		dirs := g.subtree()
		for _, dir := range dirs {
			killMembers(dir)
		}
		g.Thaw()
		var busy error
		for _, dir := range slices.Backward(dirs) {
			if err := unix.Rmdir(dir); err != nil && !errors.Is(err, unix.ENOENT) && busy == nil {
				busy = fmt.Errorf("remove cgroup %s: %w", dir, err)
			}
		}
		return busy
	})
}

// Processes lists those in the group and below it. One that is in several hierarchies is there several times.
func (g Group) Processes() (pids []int) {
	for _, dir := range g.subtree() {
		pids = append(pids, members(dir)...)
	}
	return pids
}

// subtree lists the directories that exist, parents first.
func (g Group) subtree() []string {
	var dirs []string
	for _, top := range g {
		// Groups come and go during the walk, so its errors mean nothing.
		_ = filepath.WalkDir(top, func(path string, entry fs.DirEntry, err error) error {
			if err == nil && entry.IsDir() {
				dirs = append(dirs, path)
			}
			return nil
		})
	}
	return dirs
}

func killMembers(dir string) {
	for _, pid := range members(dir) {
		fd, err := unix.PidfdOpen(pid, 0)
		if err != nil {
			continue
		}
		// The PID may have gone to a stranger since it was listed. Now that the descriptor pins a process, look again.
		if slices.Contains(members(dir), pid) {
			_ = unix.PidfdSendSignal(fd, unix.SIGKILL, nil, 0)
		}
		_ = unix.Close(fd)
	}
}

func members(dir string) []int {
	data, err := os.ReadFile(filepath.Join(dir, "cgroup.procs"))
	if err != nil {
		return nil
	}
	var pids []int
	for field := range strings.FieldsSeq(string(data)) {
		if pid, err := strconv.Atoi(field); err == nil {
			pids = append(pids, pid)
		}
	}
	return pids
}

func write(dir, name, value string) error {
	file, err := os.OpenFile(filepath.Join(dir, name), os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = file.WriteString(value)
	return errors.Join(err, file.Close())
}
