// Package spec parses and checks what the user asks of the lab. It has no side effects.
package spec

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/gpuwright/gpuwright/lab/gpusim"
)

// Containerd is a release series of containerd.
type Containerd string

// The containerd series that a node can run.
const (
	Containerd16 Containerd = "1.6"
	Containerd17 Containerd = "1.7"
	Containerd2  Containerd = "2"
)

// Driver says whether a node comes with an NVIDIA driver.
type Driver string

// The values of the driver key.
const (
	DriverHost Driver = "host"
	DriverNone Driver = "none"
	// DriverUnloaded is installed on the host, and no boot loads it.
	DriverUnloaded Driver = "unloaded"
)

// CgroupDriver says who makes the cgroups of a node's pods.
type CgroupDriver string

// The values of the cgroup-driver key.
const (
	CgroupSystemd CgroupDriver = "systemd"
	CgroupFS      CgroupDriver = "cgroupfs"
)

// Runtime is a runtime handler.
type Runtime string

// The values of the default-runtime key.
const (
	RuntimeRunc   Runtime = "runc"
	RuntimeNVIDIA Runtime = "nvidia"
)

// OCIRuntime is the program behind a node's default handler.
type OCIRuntime string

// The values of the oci-runtime key. The older crun makes a container's root read-only before it runs the hooks.
const (
	Runc    OCIRuntime = "runc"
	Crun121 OCIRuntime = "crun-1.21"
	Crun127 OCIRuntime = "crun-1.27"
)

// Node describes one machine of a lab. Containerd is empty until the user or [Node.For] picks one.
type Node struct {
	Name           string          `json:"name"`
	Distro         Distro          `json:"distro"`
	Containerd     Containerd      `json:"containerd"`
	CgroupDriver   CgroupDriver    `json:"cgroupDriver"`
	GPUs           gpusim.Hardware `json:"gpus"`
	Driver         Driver          `json:"driver"`
	OS             OS              `json:"os"`
	DefaultRuntime Runtime         `json:"defaultRuntime"`
	OCIRuntime     OCIRuntime      `json:"ociRuntime"`
	// PlatformPlugin is for a GKE pool that has not turned Google's device plugin off.
	PlatformPlugin bool `json:"platformPlugin,omitempty"`
	SecureBoot     bool `json:"secureBoot,omitempty"`
	// Proxy cuts the node off from the package mirror, and gives its runtime the lab's proxy.
	Proxy bool `json:"proxy,omitempty"`
	// Passed is how many GPUs a kind node is given. Nil means all.
	Passed *int `json:"passed,omitempty"`
}

const defaultGPUs = "2xA100"

var dnsLabel = regexp.MustCompile(`^[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?$`)

// CheckName reports whether name can name a node or a lab.
func CheckName(name string) error {
	if !dnsLabel.MatchString(name) {
		return fmt.Errorf("%q is not a valid name: use up to 63 lowercase letters, digits and inner hyphens", name)
	}
	return nil
}

// ParseNodes parses arguments of the form NAME[:key=value,...].
func ParseNodes(args []string) ([]Node, error) {
	nodes := make([]Node, 0, len(args))
	for _, arg := range args {
		node, err := parseNode(arg)
		if err != nil {
			return nil, fmt.Errorf("node %q: %w", arg, err)
		}
		if slices.ContainsFunc(nodes, func(n Node) bool { return n.Name == node.Name }) {
			return nil, fmt.Errorf("two nodes are named %s: give each its own name", node.Name)
		}
		nodes = append(nodes, node)
	}
	return nodes, nil
}

func parseNode(arg string) (Node, error) {
	name, settings, hasSettings := strings.Cut(arg, ":")
	if err := CheckName(name); err != nil {
		return Node{}, err
	}
	node := Node{Name: name, Distro: Kubeadm, CgroupDriver: CgroupSystemd, Driver: DriverHost, DefaultRuntime: RuntimeRunc, OCIRuntime: Runc}
	if err := node.set("gpus", defaultGPUs); err != nil {
		return Node{}, err
	}
	if hasSettings {
		if err := node.apply(strings.Split(settings, ",")); err != nil {
			return Node{}, err
		}
	}
	node.OS = cmp.Or(node.OS, distros[node.Distro].os, defaultOS)
	return node, node.check()
}

// check refuses settings that do not go together.
func (n Node) check() error {
	switch {
	case n.Passed != nil && n.Distro != Kind:
		return errors.New("passed is for distro=kind, whose GPUs are passed in from an outer host")
	case n.WithheldGPUs() < 0:
		return fmt.Errorf("passed=%d is more than the node's %d GPUs", *n.Passed, len(n.GPUs))
	case n.DefaultRuntime != RuntimeRunc && distros[n.Distro].fixedRuntime:
		return fmt.Errorf("the lab cannot change the default runtime of %s: use another distro", n.Distro)
	case n.Proxy && n.Distro != Kubeadm && n.Distro != Charmed:
		return errors.New("proxy is for distro=kubeadm and distro=charmed")
	case n.OCIRuntime != Runc && n.Distro != Kubeadm && n.Distro != OKD:
		return errors.New("oci-runtime is for distro=kubeadm and distro=okd")
	case n.PlatformPlugin && n.Distro != GKE:
		return errors.New("platform-plugin is for distro=gke")
	case n.Distro == OKD && n.Containerd == Containerd16:
		return errors.New("CRI-O has CDI, which containerd 1.6 cannot do for it: use 1.7 or 2")
	}
	return nil
}

// NeedsCrun reports whether the node's lab has to fetch crun.
func (n Node) NeedsCrun() bool { return n.OCIRuntime != Runc }

// WithheldGPUs returns how many of the outer host's GPUs are not passed in.
func (n Node) WithheldGPUs() int {
	if n.Passed == nil {
		return 0
	}
	return len(n.GPUs) - *n.Passed
}

func (n *Node) apply(settings []string) error {
	var seen []string
	for _, setting := range settings {
		key, value, ok := strings.Cut(setting, "=")
		if !ok {
			return errors.New("write settings as key=value,key=value, as in n1:containerd=1.7,gpus=1xT4")
		}
		if slices.Contains(seen, key) {
			return fmt.Errorf("%s is set twice: keep one", key)
		}
		seen = append(seen, key)
		if err := n.set(key, value); err != nil {
			return err
		}
	}
	return nil
}

func (n *Node) set(key, value string) (err error) {
	switch key {
	case "distro":
		n.Distro, err = oneOf(key, value, Distros()...)
	case "containerd":
		n.Containerd, err = oneOf(key, value, Containerd16, Containerd17, Containerd2)
	case "cgroup-driver":
		n.CgroupDriver, err = oneOf(key, value, CgroupSystemd, CgroupFS)
	case "driver":
		n.Driver, err = oneOf(key, value, DriverHost, DriverNone, DriverUnloaded)
	case "os":
		n.OS, err = oneOf(key, value, sortedKeys(osReleases)...)
	case "gpus":
		n.GPUs, err = gpusim.ParseHardware(value)
	case "default-runtime":
		n.DefaultRuntime, err = oneOf(key, value, RuntimeRunc, RuntimeNVIDIA)
	case "oci-runtime":
		n.OCIRuntime, err = oneOf(key, value, Runc, Crun121, Crun127)
	case "platform-plugin":
		n.PlatformPlugin, err = truth(key, value)
	case "secure-boot":
		n.SecureBoot, err = truth(key, value)
	case "proxy":
		n.Proxy, err = truth(key, value)
	case "passed":
		count, parseErr := strconv.ParseUint(value, 10, 8)
		if parseErr != nil {
			return fmt.Errorf("passed=%s is not a number of GPUs", value)
		}
		n.Passed = new(int(count))
	default:
		err = fmt.Errorf("unknown key %q: use distro, containerd, cgroup-driver, default-runtime, oci-runtime, gpus, passed, driver, os, platform-plugin, secure-boot or proxy", key)
	}
	return err
}

func truth(what, value string) (bool, error) {
	value, err := oneOf(what, value, "true", "false")
	return value == "true", err
}

func oneOf[T ~string](what, value string, allowed ...T) (T, error) {
	if !slices.Contains(allowed, T(value)) {
		return "", fmt.Errorf("unknown %s %q: use %s", what, value, list(allowed))
	}
	return T(value), nil
}

func sortedKeys[K ~string, V any](m map[K]V) []K {
	return slices.Sorted(maps.Keys(m))
}

// list writes choices as "a, b or c".
func list[T ~string](choices []T) string {
	var b strings.Builder
	for i, choice := range choices {
		switch {
		case i == 0:
		case i == len(choices)-1:
			b.WriteString(" or ")
		default:
			b.WriteString(", ")
		}
		b.WriteString(string(choice))
	}
	return b.String()
}
