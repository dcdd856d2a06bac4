package spec

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/gpuwright/gpuwright/lab/gpusim"
)

func hardware(t *testing.T, text string) gpusim.Hardware {
	t.Helper()
	gpus, err := gpusim.ParseHardware(text)
	if err != nil {
		t.Fatal(err)
	}
	return gpus
}

func TestParseNodes(t *testing.T) {
	got, err := ParseNodes([]string{"n1", "old-one:containerd=1.6,gpus=1xT4,driver=none,os=rhel9,cgroup-driver=cgroupfs", "k:passed=1,distro=kind,default-runtime=nvidia"})
	if err != nil {
		t.Fatal(err)
	}
	want := []Node{
		{Name: "n1", Distro: Kubeadm, CgroupDriver: CgroupSystemd, GPUs: hardware(t, "2xA100"), Driver: DriverHost, OS: "ubuntu24.04", DefaultRuntime: RuntimeRunc, OCIRuntime: Runc},
		{Name: "old-one", Distro: Kubeadm, Containerd: Containerd16, CgroupDriver: CgroupFS, GPUs: hardware(t, "1xT4"), Driver: DriverNone, OS: RHEL9, DefaultRuntime: RuntimeRunc, OCIRuntime: Runc},
		{Name: "k", Distro: Kind, CgroupDriver: CgroupSystemd, GPUs: hardware(t, "2xA100"), Driver: DriverHost, OS: "debian12", DefaultRuntime: RuntimeNVIDIA, OCIRuntime: Runc, Passed: new(1)},
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("nodes (-want +got):\n%s", diff)
	}
}

func TestParseNodesNamesTheFix(t *testing.T) {
	for args, want := range map[string]string{
		"N1":                                   "lowercase letters",
		"../n1":                                "not a valid name",
		":gpus=0":                              "not a valid name",
		"n1 n1":                                "two nodes are named n1",
		"n1:":                                  "key=value",
		"n1:gpus":                              "key=value",
		"n1:gpu=0":                             `unknown key "gpu"`,
		"n1:gpus=0,gpus=1xT4":                  "gpus is set twice",
		"n1:gpus=many":                         "many",
		"n1:containerd=1.5":                    "use 1.6, 1.7 or 2",
		"n1:passed=1":                          "is for distro=kind",
		"n1:distro=kind,passed=3":              "more than the node's 2",
		"n1:distro=kind,passed=-1":             "not a number",
		"n1:default-runtime=kata":              "use runc or nvidia",
		"n1:distro=okd,default-runtime=nvidia": "cannot change the default runtime",
		"n1:distro=okd,containerd=1.6":         "use 1.7 or 2",
		"n1:distro=k4s":                        `unknown distro "k4s"`,
		"n1:driver=yes":                        "use host, none or unloaded",
		"n1:cgroup-driver=v2":                  "use systemd or cgroupfs",
		"n1 n2:os=windows,driver=no":           `node "n2:os=windows,driver=no": unknown os`,
	} {
		if _, err := ParseNodes(strings.Fields(args)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got error %v, want one with %q", args, err, want)
		}
	}
}

func TestShippedContainerd(t *testing.T) {
	for _, test := range []struct {
		node  Node
		minor int
		want  Containerd
	}{
		{Node{Distro: Kubeadm}, 30, Containerd2},
		{Node{Distro: RKE2}, 31, Containerd17},
		{Node{Distro: RKE2}, 32, Containerd2},
		{Node{Distro: MicroK8s}, 32, Containerd16},
		{Node{Distro: MicroK8s}, 34, Containerd17},
		{Node{Distro: MicroK8s}, 37, Containerd2},
		{Node{Distro: Charmed}, 37, Containerd17},
		{Node{Distro: K0s, Containerd: Containerd2}, 34, Containerd2},
	} {
		if got := test.node.For(Kubernetes{Minor: test.minor}).Containerd; got != test.want {
			t.Errorf("%s in 1.%d has containerd %s, want %s", test.node.Distro, test.minor, got, test.want)
		}
	}
}

func TestParseKubernetes(t *testing.T) {
	for _, test := range []struct {
		version       string
		micromamba    bool
		want, wantErr string
	}{
		{version: "", micromamba: true, want: "1.34.3"},
		{version: "", want: "1.37.2"},
		{version: "1.37", micromamba: true, want: "1.37.2"},
		{version: "v1.30.3", micromamba: true, want: "1.30.3"},
		{version: "1.30", wantErr: "micromamba is not on PATH"},
		{version: "1.3", micromamba: true, wantErr: "use 1.30, 1.31, 1.32, 1.33, 1.34 or 1.37"},
	} {
		got, err := ParseKubernetes(test.version, test.micromamba)
		if test.wantErr != "" {
			if err == nil || !strings.Contains(err.Error(), test.wantErr) {
				t.Errorf("%+v: got error %v", test, err)
			}
		} else if err != nil || got.String() != test.want {
			t.Errorf("%+v: got %s, %v", test, got, err)
		}
	}
}

func TestOS(t *testing.T) {
	want := `NAME="Red Hat Enterprise Linux"
PRETTY_NAME="Red Hat Enterprise Linux 9.6 (Plow)"
ID="rhel"
ID_LIKE="fedora"
VERSION_ID="9.6"
`
	if diff := cmp.Diff(want, RHEL9.Release()); diff != "" {
		t.Errorf("os-release (-want +got):\n%s", diff)
	}
	for os, want := range map[OS]bool{RHEL9: true, "rocky9": true, defaultOS: false, "debian12": false} {
		if got := os.UsesLib64(); got != want {
			t.Errorf("%s uses lib64: got %t", os, got)
		}
	}
}
