package airgap

import (
	"fmt"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"k8s.io/apimachinery/pkg/labels"
	"sigs.k8s.io/yaml"

	"github.com/gpuwright/gpuwright/internal/base/imagename"
	"github.com/gpuwright/gpuwright/internal/cli/nodeimages"
)

var toolkit = "quay.io/openshift/dev@sha256:" + strings.Repeat("a", 64)

func node(name, osImage, nodeLabels string) string {
	return fmt.Sprintf("---\n{kind: Node, metadata: {name: %s, labels: {%s}}, status: {nodeInfo: {osImage: %q, kernelVersion: 6.8.0-45-generic}}}\n", name, nodeLabels, osImage)
}

func needsOf(t *testing.T, export string, versions ...string) map[string]string {
	t.Helper()
	cluster := NewCluster()
	if err := cluster.ReadExport([]byte(export)); err != nil {
		t.Fatal(err)
	}
	needs, err := cluster.Needs(&Requests{Nodes: labels.Everything(), Versions: versions})
	if err != nil {
		t.Fatal(err)
	}
	got := map[string]string{}
	for _, need := range needs {
		got[need.Name] = strings.ReplaceAll(fmt.Sprint(need.Images), "nvcr.io/nvidia/driver:", "")
		if need.Packages {
			got[need.Name] += " and packages"
		}
		if need.Gap != "" {
			got[need.Name] += " and a gap"
		}
	}
	return got
}

func TestNeedsBeforeAnInstall(t *testing.T) {
	const openShift = "node.openshift.io/os_id: rhcos"
	export := node("jammy", "Ubuntu 22.04.5 LTS", "") + node("focal", "Ubuntu 20.04.6 LTS", "") + node("rocky", "Rocky Linux 9.6 (Blue Onyx)", "") +
		node("rhel", "Red Hat Enterprise Linux 9.6 (Plow)", "pool: mirrored") + node("signed", "Ubuntu 24.04.3 LTS", "pool: signed") +
		node("talos", "Talos (v1.12.0)", "") + node("cpu", "Ubuntu 24.04.3 LTS", "gpuwright.io/no-gpu: boot") +
		node("hosted", "Ubuntu 24.04.3 LTS", "nvidia.com/gpu.deploy.driver: pre-installed") +
		node("ocp418", "Red Hat Enterprise Linux CoreOS 418.94.202501221327-0", openShift) +
		node("ocp419", "Red Hat Enterprise Linux CoreOS 9.6.20250523-0 (Plow)", openShift) +
		node("okd", "CentOS Stream CoreOS 9.0.20250827-0 (Coughlan)", openShift) + `
---
kind: List
items:
- {kind: GPUPolicy, metadata: {name: a}, spec: {nodeSelector: {matchLabels: {pool: signed}}, driver: {precompiled: true}}}
- {kind: GPUPolicy, metadata: {name: b}, spec: {nodeSelector: {matchLabels: {pool: mirrored}}, driver: {version: 595.91.07, packageMirror: {configMap: {name: m}}}}}
- {kind: ImageStream, metadata: {name: driver-toolkit}, spec: {tags: [
    {name: 418.94.202501221327-0, from: {kind: DockerImage, name: "` + toolkit + `"}}, {name: 9.0.20250827-0, from: {kind: DockerImage, name: "` + toolkit + `"}}]}}
`
	want := map[string]string{
		"jammy": "[580.178.04-ubuntu22.04] and packages", "focal": "[570.172.08-ubuntu20.04] and packages", "rocky": "[580.178.04-rocky9] and packages",
		"rhel": "[595.91.07-rhel9]", "signed": "[580-6.8.0-45-generic-ubuntu24.04]", "talos": "[] and a gap",
		"ocp418": "[580.178.04-rhcos4.18 " + toolkit + "]", "ocp419": "[580.178.04-rhel9] and a gap", "okd": "[580.178.04-rhel9 " + toolkit + "]",
	}
	for name, text := range map[string]string{"clean": export, "CRLF and comments": strings.ReplaceAll("# exported\n---\n"+export+"--- # end\n", "\n", "\r\n")} {
		if diff := cmp.Diff(want, needsOf(t, text)); diff != "" {
			t.Errorf("%s:\n%s", name, diff)
		}
	}
}

func TestNeedsOfAnInstallationComeFromItsReports(t *testing.T) {
	const platform = "platform: {osID: ubuntu, osVersion: '22.04'}"
	export := node("host", "", "") + node("kept", "", "") + node("changing", "", "") + `---
{kind: GPUNodeList, items: [
  {metadata: {name: host}, status: {` + platform + `}},
  {metadata: {name: kept}, status: {` + platform + `, managedDriver: {version: 570.195.03}}},
  {metadata: {name: changing}, spec: {driver: {fallback: {version: 535.1.1}}}, status: {` + platform + `, managedDriver: {}}}]}
---
{kind: Deployment, metadata: {name: gpuwright-controller}, spec: {template: {spec: {containers: [{args: [-driver-image=r.example.com/d]}]}}}}`
	image := func(version string) string { return "r.example.com/d:" + version + "-ubuntu22.04" }
	want := map[string]string{
		"kept":     fmt.Sprint([]string{image("595.91.07"), image("570.195.03")}, " and packages"),
		"changing": fmt.Sprint([]string{image("595.91.07"), image("535.1.1"), image("580.178.04")}, " and packages"),
	}
	if diff := cmp.Diff(want, needsOf(t, export, "595.91.07")); diff != "" {
		t.Error(diff)
	}
}

func TestAnExportNeverLosesNodesInSilence(t *testing.T) {
	list := func(names ...string) string {
		text := "apiVersion: v1\nitems:\n"
		for _, name := range names {
			text += "- apiVersion: v1\n  kind: Node\n  metadata:\n    name: " + name + "\n  status:\n    nodeInfo:\n      osImage: Ubuntu 24.04.3 LTS\n"
		}
		return text + "kind: List\nmetadata:\n  resourceVersion: \"\"\n"
	}
	asJSON := func(text string) string {
		converted, err := yaml.YAMLToJSON([]byte(text))
		if err != nil {
			t.Fatal(err)
		}
		return string(converted) + "\n"
	}
	for _, whole := range []string{list("a", "b"), asJSON(list("a", "b")), list("a") + "---\n" + list("b"), asJSON(list("a")) + asJSON(list("b"))} {
		if got := needsOf(t, whole); len(got) != 2 {
			t.Errorf("got %v from:\n%s", got, whole)
		}
	}
	for _, whole := range []string{list("a", "b"), asJSON(list("a", "b"))} {
		for length := range len(whole) {
			cluster := NewCluster()
			if err := cluster.ReadExport([]byte(whole[:length])); err == nil && len(cluster.nodes) == 1 {
				t.Fatalf("this is taken for a cluster of one node:\n%s", whole[:length])
			}
		}
	}
	for export, want := range map[string]string{
		strings.Split(list("a", "b"), "kind: List")[0]:                     "ends in the middle",
		asJSON(list("a", "b"))[:100]:                                       "ends in the middle",
		list("a") + list("b"):                                              "--- between them",
		"{kind: Node, metadata: {name: a, creationTimestamp: 2026/01/02}}": "Node a: parsing time",
	} {
		if err := NewCluster().ReadExport([]byte(export)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q for:\n%s", err, want, export)
		}
	}
}

func TestCoreOSByNameLacksTheToolkitAndNotPackages(t *testing.T) {
	need, err := NeedOfSystem("rhcos4.18", &Requests{})
	if err != nil || len(need.Images) != 1 || need.Packages || !strings.Contains(need.Gap, "Driver Toolkit") {
		t.Errorf("got %+v, %v", need, err)
	}
}

func TestPrintedRulesAreReadBack(t *testing.T) {
	image, _ := imagename.Parse(toolkit)
	files, _ := nodeimages.Configure("openshift", nodeimages.Mirror{Name: "m.example.com"}, []imagename.Name{image})
	cluster := NewCluster()
	if err := cluster.ReadExport([]byte(files[0].Content)); err != nil || !cluster.Sources.MirrorsByDigest("quay.io/openshift/dev") || cluster.Sources.MirrorsByDigest("quay.io/openshift/devel") {
		t.Errorf("with these rules applied, the cluster mirrors %v (%v)", cluster.Sources, err)
	}
}

func FuzzExport(f *testing.F) {
	f.Add([]byte(node("a", "Ubuntu 24.04.3 LTS", "") + node("b", "Red Hat Enterprise Linux CoreOS 418.94.2", "node.openshift.io/os_id: rhcos") +
		"---\n{kind: List, items: [{kind: GPUPolicy, spec: {driver: {precompiled: true}}}, {kind: GPUNode, metadata: {name: a}, status: {platform: {}, managedDriver: {}}}]}"))
	f.Fuzz(func(t *testing.T, export []byte) {
		cluster := NewCluster()
		if cluster.ReadExport(export) != nil {
			return
		}
		needs, _ := cluster.Needs(&Requests{Nodes: labels.Everything()})
		for _, need := range needs {
			if len(need.Images) == 0 && need.Gap == "" {
				t.Errorf("%s needs a driver, and has neither an image nor a reason for none", need.Name)
			}
		}
	})
}
