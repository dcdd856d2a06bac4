//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/base/version"
)

// `make e2e-builds` makes these.
const (
	previousVersion = "0.1.0"
	previousCLI     = "../../bin/previous/gpuwright"
	previousChart   = "../../bin/previous/chart"
	releaseFiles    = "../../bin/dist"
	goInstalled     = "../../bin/go-install/gpuwright"
)

// download copies this source's release to where there is no checkout, and returns the start of its files' paths.
func download(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	must(t, os.CopyFS(dir, os.DirFS(releaseFiles)))
	return filepath.Join(dir, "gpuwright-"+version.Version)
}

func wantNoRestarts(t *testing.T) {
	t.Helper()
	if counts := run(t, "kubectl", "get", "pods", "-n", namespace, "-o", "jsonpath={.items[*].status.containerStatuses[*].restartCount}"); strings.Trim(counts, "0 ") != "" {
		t.Errorf("gpuwright's containers have restarted so often: %s", counts)
	}
}

func TestReleaseHasAllItsFiles(t *testing.T) {
	release := download(t)
	cli, dir := release+"-linux-"+runtime.GOARCH, filepath.Dir(release)
	wantText(t, run(t, "sh", "-c", `cd "$0" && sha256sum --check SHA256SUMS`, dir),
		"-linux-"+runtime.GOARCH+": OK", ".tgz: OK", "-image.tar: OK", "-manifests.yaml: OK", "-sbom.cdx.json: OK", "-notices.txt: OK")
	wantText(t, run(t, "helm", "show", "chart", release+".tgz"), "appVersion: "+version.Version, "version: "+version.Version)
	wantText(t, run(t, "cat", release+"-manifests.yaml"), "localhost/gpuwright:"+version.Version, "gpuwright.io/version: '"+version.Version)
	wantText(t, run(t, "cat", release+"-sbom.cdx.json"), "pkg:golang/helm.sh/helm/v4@", "pkg:golang/github.com/NVIDIA/go-nvml@", "pkg:deb/debian/libc6@")
	wantText(t, run(t, "cat", release+"-notices.txt"), "github.com/NVIDIA/go-nvml", "Apache License", "GNU LESSER GENERAL PUBLIC LICENSE")
	run(t, cli, "image", "save", filepath.Join(dir, "saved.tar"))
	run(t, "cmp", filepath.Join(dir, "saved.tar"), release+"-image.tar")

	must(t, os.Symlink(cli, filepath.Join(dir, "kubectl-gpuwright")))
	wantText(t, run(t, "env", "PATH="+dir+":"+os.Getenv("PATH"), "kubectl", "gpuwright", "version"), version.Version)
	content, err := os.ReadFile(cli)
	must(t, err)
	pipeToNode(t, "steady", string(content), "cat > /var/tmp/one-file; chmod +x /var/tmp/one-file")
	wantText(t, onNode(t, "steady", "/var/tmp/one-file inspect"), "Tesla T4", firstDriver)
}

func TestReleaseManifestsRunTheImportedImageAndAreNotInstalledOver(t *testing.T) {
	requireAbsent(t)
	t.Cleanup(func() { requireAbsent(t) })
	release := download(t)
	cli := release + "-linux-" + runtime.GOARCH
	content, err := os.ReadFile(release + "-image.tar")
	must(t, err)
	// An earlier test may have imported an image of the same name.
	onNode(t, "steady", "ctr -n k8s.io images remove localhost/gpuwright:"+version.Version)
	pipeToNode(t, "steady", string(content), "ctr -n k8s.io images import -")
	run(t, "kubectl", "apply", "--server-side", "-f", release+"-manifests.yaml")
	run(t, cli, "status", "--wait")
	wantOneError(t, try(t, "", cli, "install", "--preloaded"), "is as it was", "plain manifests or Argo CD")
	wantText(t, run(t, cli, "test"), "Passed")
}

func TestReleaseFromGoInstallSaysHowToNameAnImage(t *testing.T) {
	requireAbsent(t)
	wantOneError(t, try(t, "", goInstalled, "install", "--registry", registry+"/go"), "carries no image", "--set registry=")
	run(t, "gpuwright", "image", "push", registry+"/go")
	run(t, goInstalled, "install", "--set", "registry="+registry+"/go")
	run(t, goInstalled, "test")
}

func TestReleaseRefusesADowngradeThatWouldLoseData(t *testing.T) {
	requireAbsent(t)
	t.Cleanup(func() { requireAbsent(t) })
	release := download(t)
	run(t, release+"-linux-"+runtime.GOARCH, "image", "push", registry)
	createPrivilegedNamespace(t)
	run(t, "helm", "install", "gpuwright", release+".tgz", "-n", namespace, "--set", "registry="+registry, "--wait")
	// This is the documented step for going back to 0.1.0 with another tool than the one that installed.
	run(t, "kubectl", "patch", "-n", namespace, "daemonset/"+v1alpha1.AgentName, "-p", `{"spec": {"updateStrategy": {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": "25%"}}}}`)
	wantRefusalBy := func(cli, chart string, words ...string) {
		t.Helper()
		got := try(t, "", cli, "install", "--registry", registry)
		if wantText(t, got.stdout, append(words, string(v1alpha1.ReasonDowngradeWouldLoseData))...); got.code != 1 {
			t.Errorf("want exit code 1: %s", got)
		}
		wantText(t, try(t, "", "helm", "upgrade", "gpuwright", chart, "-n", namespace, "--reuse-values").stderr, words...)
		wantText(t, run(t, "helm", "list", "-n", namespace), "gpuwright-"+version.Version, "deployed")
	}
	labelVersion := func(installed string) {
		run(t, "kubectl", "label", "--overwrite", "-n", namespace, "deployment/"+v1alpha1.ControllerName, "app.kubernetes.io/version="+installed)
	}
	// The previous release must refuse to follow this one, and this one must refuse to follow a later one.
	wantRefusal := func(why string) {
		t.Helper()
		const laterVersion = "99.0.0"
		wantRefusalBy(previousCLI, previousChart, why, version.Version, previousVersion)
		labelVersion(laterVersion)
		wantRefusalBy("gpuwright", "../../charts/gpuwright", why, laterVersion, version.Version)
		labelVersion(version.Version)
	}

	// As a later release would, that has one more field.
	const field = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/gpus/items/properties/fromTheFuture"
	run(t, "kubectl", "patch", "crd", "gpupolicies.gpuwright.io", "--type=json", "-p", `[{"op": "add", "path": "`+field+`", "value": {"type": "integer"}}]`)
	future := "---\n" + policyYAML("future", "{nodeSelector: {matchLabels: {a: b}}, gpus: [{hidden: true}, {fromTheFuture: 0}]}")
	eventually(t, func() error {
		if got := try(t, future, "kubectl", "apply", "--server-side", "-f", "-"); got.code != 0 {
			return fmt.Errorf("the field is not served yet: %s", got)
		}
		return nil
	})
	wantRefusal("GPUPolicy future sets spec.gpus[1].fromTheFuture")
	run(t, "kubectl", "patch", "gpupolicy", "future", "--type=json", "-p", `[{"op": "remove", "path": "/spec/gpus/1"}]`)

	setFormat := func(format string) {
		run(t, "kubectl", "annotate", "--overwrite", "-n", namespace, "deployment/"+v1alpha1.ControllerName, "gpuwright.io/storage-format="+format)
	}
	setFormat("99")
	wantRefusal("storage format 99")
	setFormat("1")
	run(t, previousCLI, "install", "--registry", registry)
}

func TestReleaseWaitsForCRDsOfItsOwn(t *testing.T) {
	requireAbsent(t)
	requireInstalled(t)
	run(t, "kubectl", "annotate", "--overwrite", "crd", "gpunodes.gpuwright.io", v1alpha1.AnnotationVersion+"=0.0.1")
	wantText(t, awaitFinding(t, 1, "cluster", v1alpha1.ReasonCRDVersionMismatch).Evidence, "0.0.1", version.Version)
	must(t, cluster.Delete(t.Context(), &ownPods(t, v1alpha1.ComponentController, "")[0]))
	eventually(t, func() error {
		if events := run(t, "kubectl", "events", "-n", namespace); !strings.Contains(events, "is of gpuwright 0.0.1") {
			return fmt.Errorf("the new controller has not said why it waits:\n%s", events)
		}
		return nil
	})
	run(t, "gpuwright", "install")
	wantNoRestarts(t)
}
