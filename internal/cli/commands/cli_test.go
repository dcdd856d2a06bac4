package commands

import (
	"encoding/json"
	"fmt"
	"io"
	"path/filepath"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/cli/overview"
	"github.com/gpuwright/gpuwright/internal/model/findings"
)

func execute(t *testing.T, commandLine string) (code int, stdout, stderr string) {
	t.Helper()
	t.Setenv("KUBECONFIG", filepath.Join(t.TempDir(), "none"))
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	var out, errs strings.Builder
	code = Run(t.Context(), strings.Fields("gpuwright "+commandLine), strings.NewReader("agent: [\n"), &out, &errs)
	return code, out.String(), errs.String()
}

func TestBadInputGetsOneLineBeforeAnyClusterIsAsked(t *testing.T) {
	for commandLine, want := range map[string]string{
		"status":                             "no cluster is configured",
		"status -o yaml":                     "text or json",
		"status -n Not_A_Name":               "is not a namespace",
		"stauts":                             "status",
		"install --set logLevel=loud":        "/logLevel",
		"install --set driver.enabled=false": `"driver" is for NVIDIA's chart`,
		"install --set agent.nodeSelector.gpu=true":             "--set-string",
		"install --set agent":                                   "key=value",
		"install -f missing.yaml":                               "missing.yaml",
		"install --set toolkit.enabled=true":                    "NVIDIA's chart",
		"doctor --set logLevel=loud":                            "/logLevel",
		"migrate":                                               "name NVIDIA's files",
		"migrate -":                                             "line 1",
		"migrate missing.yaml":                                  "missing.yaml",
		"install --set mig.strategy=mixed":                      "gpuwright migrate",
		"doctor a b c":                                          "at most 2",
		"uninstall --timeout soon":                              "--timeout",
		"install -f -":                                          "line 1",
		"install --registry https://r.example.com":              "no scheme",
		"install --registry team":                               "not a registry",
		"install --registry me:hunter2@r.example.com":           `"…@r.example.com" is not a registry`,
		"install --registry r.example.com --preloaded":          "leave out --registry",
		"install --mirror team":                                 "not a registry",
		"install --registry-ca cli_test.go":                     "no certificate",
		"image save x.tar":                                      "--set registry=",
		"mirror":                                                "--from FILE or --os",
		"mirror --os debian12":                                  "no driver image for debian12",
		"mirror --os Ubuntu":                                    "such as ubuntu24.04",
		"mirror --os rhel9 --driver-version latest":             "whole driver version",
		"mirror --os rhel9 --driver-image r.example.com/d:1":    "with no tag",
		"mirror --from -":                                       "document 1",
		"mirror --from ../../../examples/gpu-pod.yaml":          "no Node",
		"mirror pack . --os rhel9 --driver-image 127.0.0.1:1/d": "not a plain file",
		"mirror push cli_test.go r.example.com":                 "not an archive",
		"mirror config docker r.example.com":                    "containerd, k3s, openshift, rke2",
		"manifests":                                             "--registry",
		"image push r.example.com":                              "make build",
		"manifests --set agent.resources.limits.cpu=x":          "/agent/resources/limits/cpu",
	} {
		code, stdout, stderr := execute(t, commandLine)
		if code != exitCouldNotRun || stdout != "" || strings.Count(stderr, "\n") != 1 || !strings.Contains(stderr, want) {
			t.Errorf("%s: exit code %d, stdout %q, stderr %q; want one line with %q", commandLine, code, stdout, stderr, want)
		}
	}
}

func TestJSONStaysJSON(t *testing.T) {
	for commandLine, field := range map[string]string{"version": "version", "manifests --registry r.example.com": "items", "status": "error"} {
		_, stdout, _ := execute(t, commandLine+" -o json")
		var fields map[string]json.RawMessage
		if err := json.Unmarshal([]byte(stdout), &fields); err != nil || fields[field] == nil {
			t.Errorf("%s: no %q in %q (%v)", commandLine, field, stdout, err)
		}
	}
}

func TestStatusSaysACauseOnceAndPassesNoEscapes(t *testing.T) {
	state := &overview.Overview{}
	for i := range 10 {
		state.Nodes = append(state.Nodes, overview.Node{
			Name:    fmt.Sprint("n", i),
			Outcome: findings.Outcome{State: findings.Failed, Reason: v1alpha1.ReasonDriverNotLoaded, Message: "No module\x1b[2J"},
			Report:  v1alpha1.Report{Driver: &v1alpha1.Driver{Version: "1\x1b]0;title\a\n2"}},
		})
	}
	var p page
	describeStatus(&p, state, false)
	if got := p.String(); strings.Count(got, "No module") != 1 || !strings.Contains(got, "n7 and 2 more") || strings.ContainsAny(got, "\x1b\a") {
		t.Errorf("status printed:\n%q", got)
	}
}

func TestTestWaitsOnlyForAChosenNodeThatIsCatchingUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		began := time.Now()
		present := func() *overview.Overview {
			late := v1alpha1.ReasonSchedulingPaused
			if time.Since(began) >= 5*time.Second {
				late = v1alpha1.ReasonWaitingForKubelet
			}
			if time.Since(began) >= 10*time.Second {
				late = v1alpha1.ReasonGPUsReady
			}
			return &overview.Overview{Nodes: []overview.Node{
				{Name: "late", Outcome: findings.Explain(findings.New(late, "Evidence"))},
				{Name: "broken", Outcome: findings.Explain(findings.New(v1alpha1.ReasonDriverNotLoaded, "Evidence"))},
				{Name: "stuck", Outcome: findings.Explain(findings.New(v1alpha1.ReasonWaitingForAgent, "Evidence"))},
			}}
		}
		collect := func() (*overview.Overview, error) { return present(), nil }
		for node, want := range map[string]time.Duration{"late": 10 * time.Second, "broken": 0, "stuck": time.Minute} {
			began = time.Now()
			state, err := (&app{stderr: io.Discard}).awaitShortWaits(t.Context(), []string{node}, time.Minute, collect)
			if waited := time.Since(began); err != nil || len(state.Nodes) != 1 || waited != want {
				t.Errorf("%s: got %+v and %v after %s, want a wait of %s", node, state, err, waited, want)
			}
		}
		began = time.Now()
		_, err := (&app{stderr: io.Discard}).awaitShortWaits(t.Context(), []string{"stuck"}, time.Minute, func() (*overview.Overview, error) {
			if time.Now().After(began) {
				return &overview.Overview{}, nil
			}
			return present(), nil
		})
		if waited := time.Since(began); err == nil || waited != time.Second {
			t.Errorf("a node that turns out to have no GPU gives %v after %s", err, waited)
		}
	})
}

func TestStatusOfALargeClusterFitsOnAScreen(t *testing.T) {
	state := &overview.Overview{}
	for i := range 5000 {
		node := overview.Node{Name: fmt.Sprintf("n%04d", i), Outcome: findings.Outcome{State: findings.Ready}}
		if i%5 == 0 {
			node.Outcome = findings.Outcome{State: findings.Failed, Reason: v1alpha1.ReasonDriverNotLoaded, Message: fmt.Sprint("No module for kernel ", i)}
		} else if i == 4999 {
			node.Outcome = findings.Outcome{State: findings.Failed, Reason: v1alpha1.ReasonRivalPlugin, Message: "A rare cause"}
		}
		state.Nodes = append(state.Nodes, node)
	}
	var brief, full page
	describeStatus(&brief, state, false)
	describeStatus(&full, state, true)
	got := strings.Join(strings.Fields(brief.String()), " ")
	for _, want := range []string{"3999 Ready", "1001 Failed", "n0005 DriverNotLoaded: No module for kernel 5", "and 990 more DriverNotLoaded: the same", "n4999 RivalPlugin: A rare cause"} {
		if !strings.Contains(got, want) {
			t.Errorf("no %q in:\n%s", want, &brief)
		}
	}
	if lines, causes := strings.Count(brief.String(), "\n"), strings.Count(full.String(), "No module"); lines > 24 || causes != 1000 {
		t.Errorf("it has %d lines, and %d causes with --all", lines, causes)
	}
}
