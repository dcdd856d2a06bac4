// Package cluster brings a whole lab up and down, and keeps its state between commands.
package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"runtime"
	"strings"

	"github.com/gpuwright/gpuwright/lab/internal/cache"
	"github.com/gpuwright/gpuwright/lab/internal/cgroup"
	"github.com/gpuwright/gpuwright/lab/internal/controlplane"
	"github.com/gpuwright/gpuwright/lab/internal/files"
	"github.com/gpuwright/gpuwright/lab/internal/guest"
	"github.com/gpuwright/gpuwright/lab/internal/node"
	"github.com/gpuwright/gpuwright/lab/internal/parts"
	"github.com/gpuwright/gpuwright/lab/internal/pki"
	"github.com/gpuwright/gpuwright/lab/internal/proc"
	"github.com/gpuwright/gpuwright/lab/internal/progress"
	"github.com/gpuwright/gpuwright/lab/internal/spec"
)

const programName = "gpuwright-lab"

// The contents of a lab's directory.
const (
	lockFile        = "lock"
	stateFile       = "lab.json"
	nodesDir        = "nodes"
	controlPlaneDir = "control-plane"
	registryDir     = "registry"
)

// Lab is one named lab, which may or may not be up.
type Lab struct {
	name string
	dir  string
	log  *progress.Log
	// guest is nil outside the lab's virtual machine.
	guest *guest.Settings
}

// state is what `up` leaves for later commands.
type state struct {
	// Cgroup holds every process of the lab. It is recorded before it is made, and is all that Down needs.
	Cgroup cgroup.Group `json:"cgroup"`
	// Hub is the registry, whose network namespace is the hub. It is recorded last, and so marks the lab as up.
	Hub      proc.ID       `json:"hub"`
	Spec     spec.Cluster  `json:"spec"`
	Parts    parts.Set     `json:"parts"`
	CA       pki.Authority `json:"ca"`
	ToolsDir string        `json:"toolsDir"`
}

func (s state) daemonCgroup() cgroup.Group { return s.Cgroup.Child("daemons") }

// FromEnvironment returns the lab that LAB_NAME picks, after checking that this machine can run one.
func FromEnvironment(log *progress.Log) (Lab, error) {
	name := cmp.Or(os.Getenv("LAB_NAME"), "default")
	if err := spec.CheckName(name); err != nil {
		return Lab{}, fmt.Errorf("LAB_NAME: %w", err)
	}
	if runtime.GOARCH != "amd64" {
		return Lab{}, fmt.Errorf("the lab runs on x86-64 only, and this machine is %s", runtime.GOARCH)
	}
	if os.Geteuid() != 0 {
		return Lab{}, errors.New(`the lab makes namespaces and cgroups, which needs root: run it with sudo -E env "PATH=$PATH"`)
	}
	parent, err := dirFromEnvironment("LAB_STATE_DIR", "/var/lib/"+programName)
	if err != nil {
		return Lab{}, err
	}
	prepared, err := guest.Load()
	return Lab{name: name, dir: filepath.Join(parent, name), log: log, guest: prepared}, err
}

// securityModule returns the one that nodes use.
func (l Lab) securityModule() spec.SecurityModule {
	if l.guest == nil {
		return ""
	}
	return l.guest.Security
}

func dirFromEnvironment(variable, fallback string) (string, error) {
	dir := cmp.Or(os.Getenv(variable), fallback)
	// The separators of an overlay's mount options.
	if !filepath.IsAbs(dir) || strings.ContainsAny(dir, ":,") {
		return "", fmt.Errorf("the lab cannot use the directory %q: set %s to an absolute path without colons or commas", dir, variable)
	}
	return filepath.Clean(dir), nil
}

// Cache returns the one that all labs share.
func Cache(log *progress.Log) (cache.Cache, error) {
	userCache, err := os.UserCacheDir()
	if err != nil {
		userCache = "/var/cache"
	}
	dir, err := dirFromEnvironment("LAB_CACHE_DIR", filepath.Join(userCache, programName))
	return cache.Cache{Dir: dir, Log: log}, err
}

// Fetch fills the cache with what a lab of that release needs. The lab's virtual machine comes with all of that.
func (l Lab) Fetch(ctx context.Context, kubernetes spec.Kubernetes) (parts.Set, error) {
	if l.guest != nil {
		return l.guest.Parts, nil
	}
	shared, err := Cache(l.log)
	if err != nil {
		return parts.Set{}, err
	}
	return parts.Fetch(ctx, shared, kubernetes)
}

func (l Lab) fetchCrun(ctx context.Context) (string, error) {
	shared, err := Cache(l.log)
	if err != nil {
		return "", err
	}
	return parts.FetchCrun(ctx, shared)
}

func (l Lab) path(names ...string) string { return filepath.Join(l.dir, filepath.Join(names...)) }

func (l Lab) readState() (state, error) {
	var s state
	err := files.ReadJSON(l.path(stateFile), &s)
	return s, err
}

// running returns the state of a lab that is up.
func (l Lab) running() (state, error) {
	s, err := l.readState()
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return state{}, fmt.Errorf("lab %q is not up: start it with `lab up n1`, or pick another with LAB_NAME", l.name)
	case err != nil:
		return state{}, err
	case !s.Hub.Alive():
		return state{}, fmt.Errorf("lab %q is still starting or has crashed: `lab up` replaces it, and `lab down` removes it", l.name)
	}
	return s, nil
}

// Node returns a node of a lab that is up.
func (l Lab) Node(name string) (node.Node, error) {
	if _, err := l.running(); err != nil {
		return node.Node{}, err
	}
	nodes, err := l.nodes()
	if err != nil {
		return node.Node{}, err
	}
	var names []string
	for _, n := range nodes {
		if n.Spec.Name == name {
			return n, nil
		}
		names = append(names, n.Spec.Name)
	}
	return node.Node{}, fmt.Errorf("lab %q has no node %q: its nodes are %s", l.name, name, strings.Join(names, ", "))
}

func (l Lab) nodes() ([]node.Node, error) {
	entries, err := os.ReadDir(l.path(nodesDir))
	if err != nil {
		return nil, err
	}
	var nodes []node.Node
	for _, entry := range entries {
		n, err := node.Load(l.path(nodesDir, entry.Name()))
		if errors.Is(err, fs.ErrNotExist) {
			continue // It is being made or removed.
		}
		if err != nil {
			return nil, err
		}
		nodes = append(nodes, n)
	}
	return nodes, nil
}

func (l Lab) controlPlane(s state) controlplane.ControlPlane {
	return controlplane.ControlPlane{
		Dir: l.path(controlPlaneDir), Spec: s.Spec, Parts: s.Parts, CA: s.CA, Hub: s.Hub, Cgroup: s.daemonCgroup(),
	}
}

// toolsDir returns the directory of this program, where gpuwright is built too.
func toolsDir() (string, error) {
	self, err := os.Executable()
	return filepath.Dir(self), err
}
