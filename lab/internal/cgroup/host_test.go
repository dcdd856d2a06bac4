package cgroup

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestParseMembership(t *testing.T) {
	const membership = "2:name=systemd:/user.slice\n1:cpu,cpuacct:/\n0::/a:b\n"
	for onlyV2, want := range map[bool][]Hierarchy{
		true: {{Dir: Root, current: "/a:b"}},
		false: {
			{Dir: Root + "/systemd", Controllers: "name=systemd", current: "/user.slice"},
			{Dir: Root + "/cpu,cpuacct", Controllers: "cpu,cpuacct", current: "/"},
			{Dir: Root + "/unified", current: "/a:b"},
		},
	} {
		if diff := cmp.Diff(want, parseMembership(membership, onlyV2), cmp.AllowUnexported(Hierarchy{})); diff != "" {
			t.Errorf("only v2 is %t (-want +got):\n%s", onlyV2, diff)
		}
	}
}

func TestNearestDelegating(t *testing.T) {
	root := t.TempDir()
	enable := func(dir, controllers string) string {
		dir = filepath.Join(root, dir)
		if err := os.MkdirAll(dir, 0o755); err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(filepath.Join(dir, "cgroup.subtree_control"), []byte(controllers+"\n"), 0o644); err != nil {
			t.Fatal(err)
		}
		return dir
	}
	enable(".", "")
	enable("all/some", "memory pids")
	want, leaf := enable("all", "cpuset cpu io memory pids"), enable("all/some/leaf", "")
	if got, err := nearestDelegating(root, leaf); got != want || err != nil {
		t.Errorf("got %q, %v, want %q", got, err, want)
	}
	if _, err := nearestDelegating(root, enable("none", "")); err == nil || !strings.Contains(err.Error(), "+cpu +memory +pids") {
		t.Errorf("got error %v, want one with the fix", err)
	}
}
