//go:build e2e

package e2e

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
)

// refusedByTheCluster passes the chart's schema and not the API server's validation.
const refusedByTheCluster = "agent.tolerations[0].key=not a key"

// wantOneError checks that a command could not run, and said why in one line.
func wantOneError(t *testing.T, got result, wanted ...string) {
	t.Helper()
	_, message, _ := strings.Cut(got.stderr, "Error: ")
	if wantText(t, message, wanted...); got.code != 2 || strings.Count(message, "\n") != 1 {
		t.Errorf("want exit code 2 and one line of error: %s", got)
	}
}

// refuseAllButDryRuns makes an install fail late, at the DaemonSet, when much else has been made or changed.
func refuseAllButDryRuns(t *testing.T) (remove func()) {
	t.Helper()
	remove = apply(t, refusing("daemonsets, configmaps",
		"object.kind == 'ConfigMap' ? object.metadata.name == 'canary' : !request.dryRun && (oldObject == null || object.spec != oldObject.spec)"))
	eventually(t, func() error {
		if try(t, "", "kubectl", "create", "configmap", "canary", "--dry-run=server").code == 0 {
			return errors.New("the policy is not in force")
		}
		return nil
	})
	return remove
}

func TestAFailedInstallSaysWhyAndLeavesNothing(t *testing.T) {
	requireAbsent(t)
	locked := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodHead {
			w.WriteHeader(http.StatusNotFound)
		} else if r.URL.Path != "/v2/" {
			http.Error(w, `{"errors": [{"code": "DENIED", "message": "this project is read-only"}]}`, http.StatusForbidden)
		}
	}))
	defer locked.Close()
	gone := httptest.NewServer(nil)
	gone.Close()

	for name, test := range map[string]struct{ args, want []string }{
		"no registry":          {nil, []string{"--registry"}},
		"image not pushed":     {[]string{"--set", "registry=" + registry + "/empty"}, []string{"does not have", "--registry"}},
		"unknown value":        {[]string{"--registry", registry, "--set", "agent.nodeSelektor.a=b"}, []string{"nodeSelektor", "not allowed"}},
		"wrong value":          {[]string{"--registry", registry, "--set", "logLevel=loud"}, []string{"logLevel", "'debug'"}},
		"unreachable cluster":  {[]string{"--registry", registry, "--server", gone.URL}, []string{"cannot reach the cluster at " + gone.URL}},
		"refused push":         {[]string{"--registry", locked.Listener.Addr().String()}, []string{"403", "read-only", "docker login"}},
		"unreachable registry": {[]string{"--registry", gone.Listener.Addr().String()}, []string{"cannot be reached"}},
		"refused object":       {[]string{"--registry", registry, "--set", refusedByTheCluster}, []string{"is as it was", "tolerations"}},
	} {
		t.Run(name, func(t *testing.T) {
			wantOneError(t, try(t, "", append([]string{"gpuwright", "install"}, test.args...)...), test.want...)
			wantNothingLeft(t)
		})
	}
	refuseAllButDryRuns(t)
	wantOneError(t, try(t, "", "gpuwright", "install", "--registry", registry), "is as it was", "not in this house")
	wantNothingLeft(t)
	wantOneError(t, try(t, "", "gpuwright", "status"), "not installed")
}

func TestInstallNeedsNoSettingsAndLeavesTheRuntimeAlone(t *testing.T) {
	requireAbsent(t)
	before := map[string]string{}
	for node := range runtimeNodes {
		before[node] = runtimeState(t, node)
	}
	got := try(t, "", "gpuwright", "install", "--registry", registry)
	if wantText(t, got.stderr, "v16: 2 GPUs ready", "big: 8 GPUs ready"); got.code != 0 || !strings.HasSuffix(got.stderr, "Next: gpuwright test\n") {
		t.Fatal(got)
	}
	run(t, "gpuwright", "test")
	for node := range runtimeNodes {
		if diff := cmp.Diff(before[node], runtimeState(t, node)); diff != "" {
			t.Errorf("the runtime on %s changed:\n%s", node, diff)
		}
	}
}

func TestInstallingAgainDisturbsNothing(t *testing.T) {
	requireInstalled(t)
	running := start(t, workload("v2", "latest", 1, job))
	workloads := func() string {
		return run(t, "kubectl", "get", "daemonset,deployment", "-n", namespace, "-o", "jsonpath={.items[*].spec}")
	}
	before, agent := workloads(), ownPods(t, v1alpha1.ComponentAgent, "v2")[0].UID

	run(t, "gpuwright", "install")
	if workloads() != before || ownPods(t, v1alpha1.ComponentAgent, "v2")[0].UID != agent {
		t.Error("the same install changed the workloads")
	}
	wantOneError(t, try(t, "", "gpuwright", "install", "-n", "elsewhere"), "already installed in namespace gpuwright")
	allow := refuseAllButDryRuns(t)
	wantOneError(t, try(t, "", "gpuwright", "install", "--set", "logLevel=debug"), "is as it was")
	allow()
	if diff := cmp.Diff(before, workloads()); diff != "" {
		t.Errorf("a refused upgrade was not undone:\n%s", diff)
	}

	// A real change rolls every pod of ours, and narrows the nodes.
	run(t, "gpuwright", "install", "--set", "agent.nodeSelector.kubernetes\\.io/hostname=v2")
	awaitGPUNode(t, "big", v1alpha1.ReasonNodeExcluded, "0/8")
	wantText(t, run(t, "gpuwright", "status"), "1 of 1 GPU node ready")
	wantText(t, try(t, "", "gpuwright", "uninstall", "--dry-run").stdout, "big", "no agent has answered", "in use by default/"+running.Name)
	if product, labeled := getNode(t, "big").Labels["nvidia.com/gpu.product"]; labeled {
		t.Errorf("a node that was let go is still labeled %s", product)
	}
	run(t, "gpuwright", "install", "--reset-values", "--registry", registry)
	awaitGPUNode(t, "big", v1alpha1.ReasonGPUsReady, "8/8")
	wantUndisturbed(t, running)
}

func TestInstallEndsWithTheCauseWhenPodsCannotStart(t *testing.T) {
	requireAbsent(t)
	t.Cleanup(func() { requireAbsent(t) })
	// No node has this registry.
	got := try(t, "", "gpuwright", "install", "--set", "registry=127.0.0.1:1")
	if wantText(t, got.stdout, "ImagePullFailed", "--registry"); got.code != 1 {
		t.Errorf("want exit code 1: %s", got)
	}
}

func TestPlainHelmAndPlainManifestsWorkToo(t *testing.T) {
	requireAbsent(t)
	t.Cleanup(func() { requireAbsent(t) })
	helm := []string{"helm", "install", "gpuwright", "../../charts/gpuwright", "-n", namespace}
	wantText(t, try(t, "", helm...).stderr, "gpuwright image push")
	wantText(t, try(t, "", append(helm, "--set", "registry="+registry, "--set", "agnet.x=1")...).stderr, "agnet")

	run(t, "gpuwright", "image", "push", registry+"/helm")
	createPrivilegedNamespace(t)
	run(t, append(helm, "--set", "registry="+registry+"/helm", "--wait")...)
	run(t, "gpuwright", "status", "--wait")
	run(t, "gpuwright", "test", "v17")

	requireAbsent(t)
	manifests := run(t, "gpuwright", "manifests", "--registry", registry+"/helm")
	if run(t, "gpuwright", "manifests", "--registry", registry+"/helm") != manifests {
		t.Error("two renderings differ")
	}
	apply(t, manifests)
	run(t, "gpuwright", "status", "--wait")
	run(t, "gpuwright", "test", "v2")

	// What is in Git equals what is live: nothing is defaulted into a policy.
	for name, spec := range map[string]string{"empty": `{}`, "full": `{"gpus":[{"match":{"product":"*"}}],"host":{},"nodeSelector":{}}`} {
		applyPolicy(t, name, spec)
		run(t, "kubectl", "wait", "gpupolicy", name, "--for=jsonpath={.status.observedGeneration}=1", "--timeout", patience.String())
		if live := run(t, "kubectl", "get", "gpupolicy", name, "-o", "jsonpath={.spec}"); live != spec {
			t.Errorf("%s is live as %s", spec, live)
		}
	}
	run(t, "gpuwright", "uninstall")
}
