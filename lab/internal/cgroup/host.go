package cgroup

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Root is where cgroup hierarchies are mounted, on the host and on nodes.
const Root = "/sys/fs/cgroup"

// kubeletControllers are those without which a kubelet does not start on cgroup v2.
var kubeletControllers = []string{"cpu", "memory", "pids"}

// Hierarchy is one cgroup file system.
type Hierarchy struct {
	// Dir is its mount point.
	Dir string
	// Controllers is its mount option on cgroup v1, such as "cpu,cpuacct" or "name=systemd", and empty on v2.
	Controllers string

	current string
}

// Hierarchies lists the host's mounted hierarchies. A host with cgroup v2 alone has one, at Root.
func Hierarchies() ([]Hierarchy, error) {
	membership, err := os.ReadFile("/proc/self/cgroup")
	if err != nil {
		return nil, err
	}
	all := parseMembership(string(membership), fileSystem(Root) == unix.CGROUP2_SUPER_MAGIC)
	mounted := slices.DeleteFunc(all, func(h Hierarchy) bool {
		kind := fileSystem(h.Dir)
		return kind != unix.CGROUP_SUPER_MAGIC && kind != unix.CGROUP2_SUPER_MAGIC
	})
	if len(mounted) == 0 {
		return nil, errors.New("no cgroup file system is mounted under " + Root + ": mount cgroup2 there")
	}
	return mounted, nil
}

func parseMembership(membership string, onlyV2 bool) []Hierarchy {
	var all []Hierarchy
	for line := range strings.Lines(membership) {
		fields := strings.SplitN(strings.TrimSpace(line), ":", 3)
		if len(fields) != 3 {
			continue
		}
		h := Hierarchy{Controllers: fields[1], current: fields[2]}
		switch {
		case h.Controllers == "" && onlyV2:
			h.Dir = Root
		case onlyV2:
			continue
		case h.Controllers == "":
			h.Dir = filepath.Join(Root, "unified")
		default:
			h.Dir = filepath.Join(Root, strings.TrimPrefix(h.Controllers, "name="))
		}
		all = append(all, h)
	}
	return all
}

// nearest returns the group closest to the caller's own that can have children with controllers,
// so that as many of the caller's limits as possible apply to the lab.
func nearest() (Group, error) {
	hierarchies, err := Hierarchies()
	if err != nil {
		return nil, err
	}
	var group Group
	for _, h := range hierarchies {
		dir := filepath.Join(h.Dir, h.current)
		if h.Dir == Root {
			if dir, err = nearestDelegating(Root, dir); err != nil {
				return nil, err
			}
		}
		group = append(group, dir)
	}
	return group, nil
}

// nearestDelegating walks up from dir, since on cgroup v2 a group that holds processes cannot hand out controllers.
func nearestDelegating(root, dir string) (string, error) {
	for ; strings.HasPrefix(dir, root); dir = filepath.Dir(dir) {
		data, err := os.ReadFile(filepath.Join(dir, "cgroup.subtree_control"))
		if err != nil {
			return "", err
		}
		enabled := strings.Fields(string(data))
		if !slices.ContainsFunc(kubeletControllers, func(c string) bool { return !slices.Contains(enabled, c) }) {
			return dir, nil
		}
	}
	return "", fmt.Errorf("no cgroup hands out the controllers that a kubelet needs: run `echo +%s > %s/cgroup.subtree_control` (in a container, move its processes to a child group first)",
		strings.Join(kubeletControllers, " +"), root)
}

func fileSystem(dir string) int64 {
	var stat unix.Statfs_t
	if unix.Statfs(dir, &stat) != nil {
		return 0
	}
	return stat.Type
}
