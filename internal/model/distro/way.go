package distro

import (
	"encoding/base64"
	"fmt"
	"slices"
	"strings"
)

// Way is how a distribution wants its runtime configured. The blank one is an edit of containerd's own file.
type Way struct {
	// ConfigFile is containerd's, where its flags do not tell.
	ConfigFile string
	// Template is the file beside it that it is made from at each start, by replacing variables.
	Template string
	// GoTemplates are the same for Go's templates, that of version 3 first.
	GoTemplates []string
	// PrefersDropIn is true where the file is the distribution's, and imports a directory for others.
	PrefersDropIn bool
	// WatchedDir has drop-ins that the distribution merges, restarting containerd at each change, while its file has the line managedMark.
	WatchedDir     string
	managedMark    string
	Version2Caveat string

	// Owner is set where the configuration must not be edited on the node. wrap then puts settings in the form that it takes.
	Owner string
	wrap  func(settings string) string

	// socket is that of the distribution's own containerd, where a node can be given another.
	socket string
}

// WayFor returns a distribution's way in for the runtime behind a socket.
func WayFor(name, socket string) Way {
	if way := Named(name).way; way.socket == "" || strings.HasSuffix(socket, way.socket) {
		return way
	}
	return Way{}
}

// Manages reports whether the distribution still writes containerd's file, which has this text.
func (w *Way) Manages(text string) bool {
	return slices.Contains(strings.Split(strings.ReplaceAll(text, "\r", ""), "\n"), w.managedMark)
}

// Wrap words settings as the distribution takes them, or else under a heading.
func (w *Way) Wrap(heading, settings string) string {
	if w.wrap != nil {
		return w.wrap(settings)
	}
	return "# " + heading + "\n" + settings
}

func rancherWay(name string) Way {
	return Way{
		ConfigFile:  "/var/lib/rancher/" + name + "/agent/etc/containerd/config.toml",
		GoTemplates: []string{"config-v3.toml.tmpl", "config.toml.tmpl"}, socket: "/run/k3s/containerd/containerd.sock",
	}
}

var (
	microk8sWay = Way{Template: "containerd-template.toml", socket: "/microk8s/common/run/containerd.sock"}
	k0sWay      = Way{
		WatchedDir: "/etc/k0s/containerd.d", managedMark: "# k0s_managed=true", socket: "/run/k0s/containerd.sock",
		Version2Caveat: "k0s 1.36 refuses to start with a drop-in of version 2, which this k0s needs",
	}
	talosWay = Way{Owner: "Talos", wrap: func(settings string) string {
		return "# Apply this with `talosctl patch machineconfig`:\nmachine:\n  files:\n  - path: /etc/cri/conf.d/20-customization.part\n    op: create\n    content: |\n" + indent(settings, "      ")
	}}
	eksWay = Way{Owner: "nodeadm", wrap: func(settings string) string {
		return "# Add this to the node group's user data:\napiVersion: node.eks.aws/v1alpha1\nkind: NodeConfig\nspec:\n  containerd:\n    config: |\n" + indent(settings, "      ")
	}}
	openShiftWay = Way{Owner: "The Machine Config Operator", wrap: func(settings string) string {
		return fmt.Sprintf(machineConfig, indent(settings, "#   "), base64.StdEncoding.EncodeToString([]byte(settings)))
	}}
)

const machineConfig = `# Apply this, with the role of a pool in which every node has the policy. Its file holds:
%sapiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: 99-gpuwright-handler
  labels: {machineconfiguration.openshift.io/role: gpu}
spec:
  config:
    ignition: {version: 3.2.0}
    storage:
      files:
      - path: /etc/crio/crio.conf.d/99-gpuwright.conf
        mode: 420
        contents: {source: "data:text/plain;base64,%s"}
`

func indent(text, prefix string) (indented string) {
	for line := range strings.Lines(text) {
		indented += prefix + line
	}
	return indented
}
