package spec

import "cmp"

// Distro is a Kubernetes distribution whose layout a node has.
type Distro string

// The values of the distro key.
const (
	Kubeadm      Distro = "kubeadm"
	K3s          Distro = "k3s"
	RKE2         Distro = "rke2"
	MicroK8s     Distro = "microk8s"
	K0s          Distro = "k0s"
	Kind         Distro = "kind"
	Charmed      Distro = "charmed"
	Canonical    Distro = "canonical"
	Talos        Distro = "talos"
	OKD          Distro = "okd"
	Docker       Distro = "docker"
	GKE          Distro = "gke"
	Bottlerocket Distro = "bottlerocket"
	// Custom imitates nothing: it has every path where no distribution does.
	Custom Distro = "custom"
)

// shipped is what a distribution comes with.
type shipped struct {
	os OS
	// The first minor releases of Kubernetes that came with containerd 1.7 and with containerd 2.
	containerd17From, containerd2From int
	// fixedRuntime is set where the lab cannot change the default runtime.
	fixedRuntime bool
}

const never = 1000

var distros = map[Distro]shipped{
	Kubeadm:      {},
	K3s:          {containerd2From: 32},
	RKE2:         {containerd2From: 32},
	MicroK8s:     {containerd17From: 33, containerd2From: 35, fixedRuntime: true},
	K0s:          {containerd2From: 36},
	Kind:         {containerd2From: 32, os: "debian12"},
	Charmed:      {containerd2From: never},
	Canonical:    {containerd17From: 33, containerd2From: 35},
	Talos:        {containerd2From: 31, os: "talos"},
	OKD:          {os: "scos", fixedRuntime: true},
	Docker:       {fixedRuntime: true},
	GKE:          {containerd2From: 33, os: "cos"},
	Bottlerocket: {containerd2From: 33, os: "bottlerocket"},
	Custom:       {},
}

// Distros returns all distributions, sorted.
func Distros() []Distro { return sortedKeys(distros) }

// For returns the node as it is in a lab of that release: unless it names a containerd, it has its distribution's.
func (n Node) For(release Kubernetes) Node {
	series := Containerd16
	switch d := distros[n.Distro]; {
	case release.Minor >= d.containerd2From:
		series = Containerd2
	case release.Minor >= d.containerd17From:
		series = Containerd17
	}
	n.Containerd = cmp.Or(n.Containerd, series)
	return n
}
