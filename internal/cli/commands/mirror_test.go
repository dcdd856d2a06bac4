package commands

import (
	"encoding/json"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-containerregistry/pkg/crane"
	"github.com/google/go-containerregistry/pkg/v1/random"

	"github.com/gpuwright/gpuwright/internal/cli/oci/ocitest"
)

func TestMirrorPushesNothingOfAnArchiveThatIsNotRight(t *testing.T) {
	var requests atomic.Int64
	outside := ocitest.Public(t, "127.0.0.1", nil)
	inside := ocitest.Public(t, "127.0.0.1", func(w http.ResponseWriter, r *http.Request, registry http.Handler) {
		requests.Add(1)
		registry.ServeHTTP(w, r)
	})
	for _, system := range []string{"rhel9", "ubuntu24.04"} {
		image, _ := random.Image(50_000, 1)
		if err := crane.Push(image, outside.Host+"/own/driver:580.178.04-"+system); err != nil {
			t.Fatal(err)
		}
	}
	file, source := filepath.Join(t.TempDir(), "a.tar"), " --driver-image "+outside.Host+"/own/driver --os rhel9,ubuntu24.04"
	if code, _, stderr := execute(t, "mirror pack "+file+source+",rocky9"); code != exitCouldNotRun || !strings.Contains(stderr, "no such image. It is for rocky9") {
		t.Errorf("an image that is missing gives exit code %d and %s", code, stderr)
	}
	var packed mirrorResult
	if _, stdout, stderr := execute(t, "mirror pack -o json "+file+source); json.Unmarshal([]byte(stdout), &packed) != nil || len(packed.Images) != 2 {
		t.Fatal(stdout, stderr)
	}

	whole, _ := os.ReadFile(file)
	altered := append([]byte{}, whole...)
	altered[len(altered)-10_000]++ // in the last image's layer
	for want, test := range map[string]struct {
		content []byte
		digest  string
	}{"truncated": {whole[:len(whole)/2], packed.Digest}, "altered": {altered, packed.Digest}, "not the archive that was packed": {whole, "sha256:0"}} {
		if err := os.WriteFile(file+"2", test.content, 0o644); err != nil {
			t.Fatal(err)
		}
		if code, _, stderr := execute(t, "mirror push "+file+"2 "+inside.Host+" --digest "+test.digest); code != exitCouldNotRun || !strings.Contains(stderr, want) || requests.Load() > 0 {
			t.Errorf("%s: exit code %d after %d requests: %s", want, code, requests.Load(), stderr)
		}
	}

	for path, command := range map[string]string{"/pushed": "push " + file + " --digest " + packed.Digest, "/copied": "copy" + source} {
		_, _, stderr := execute(t, "mirror "+command+" "+inside.Host+path)
		digest, err := crane.Digest(inside.Host + path + "/own/driver:580.178.04-rhel9")
		if err != nil || digest != packed.Images[0].Digest || !strings.Contains(stderr, "100%") || !strings.HasSuffix(stderr, "Next: gpuwright install --mirror "+inside.Host+path+" --set driverImage="+outside.Host+"/own/driver\n") {
			t.Errorf("%s has %s (%v) after: %s", path, digest, err, stderr)
		}
	}
}

// withOneDriver returns a repository that has the driver image for RHEL 9.
func withOneDriver(t *testing.T) string {
	t.Helper()
	repository := ocitest.Public(t, "127.0.0.1", nil).Host + "/own/driver"
	image, _ := random.Image(100, 1)
	if err := crane.Push(image, repository+":580.178.04-rhel9"); err != nil {
		t.Fatal(err)
	}
	return repository
}

func TestADigestIsComparedByItsValueAndAnEmptyOneMatchesNothing(t *testing.T) {
	file, inside := filepath.Join(t.TempDir(), "a.tar"), ocitest.Public(t, "127.0.0.1", nil)
	var packed mirrorResult
	if _, stdout, stderr := execute(t, "mirror pack -o json "+file+" --os rhel9 --driver-image "+withOneDriver(t)); json.Unmarshal([]byte(stdout), &packed) != nil {
		t.Fatal(stdout, stderr)
	}
	// The empty one is what a script passes whose variable is not set.
	for digest, want := range map[string]int{strings.TrimPrefix(packed.Digest, "sha256:"): exitFine, strings.ToUpper(packed.Digest): exitFine, "": exitCouldNotRun} {
		if code, _, stderr := execute(t, "mirror push "+file+" "+inside.Host+" --digest="+digest); code != want {
			t.Errorf("%q gives exit code %d, want %d: %s", digest, code, want, stderr)
		}
	}
}

func TestTheCommandThatCopySuggestsFindsTheSameImages(t *testing.T) {
	repository, inside := withOneDriver(t), ocitest.Public(t, "127.0.0.1", nil)
	_, _, stderr := execute(t, "mirror copy "+inside.Host+" --os rhel9 --driver-image "+repository)
	_, suggested, _ := strings.Cut(stderr, "mirror rules: gpuwright ")
	suggested, _, _ = strings.Cut(suggested, "\n")
	if code, stdout, stderr := execute(t, strings.Replace(suggested, "RUNTIME", "openshift", 1)); code != exitFine || !strings.Contains(stdout, "source: "+repository) {
		t.Errorf("%q gives exit code %d: %s%s", suggested, code, stdout, stderr)
	}
}

func TestANodeThatIsLeftWithNoImageIsNamedLast(t *testing.T) {
	export := filepath.Join(t.TempDir(), "nodes.yaml")
	if err := os.WriteFile(export, []byte("{kind: Node, metadata: {name: odd}, status: {nodeInfo: {osImage: Talos}}}"), 0o644); err != nil {
		t.Fatal(err)
	}
	source := " --os rhel9 --driver-image " + withOneDriver(t)
	for _, command := range []string{"mirror pack " + filepath.Join(t.TempDir(), "a.tar"), "mirror copy " + ocitest.Public(t, "127.0.0.1", nil).Host} {
		code, _, stderr := execute(t, command+source+" --from "+export)
		if _, afterwards, _ := strings.Cut(stderr, "100%"); code != exitFine || !strings.Contains(afterwards, "a driver to odd") {
			t.Errorf("%s: exit code %d: %s", command, code, stderr)
		}
		if _, _, stderr := execute(t, command+source); strings.Contains(stderr, "Warning") {
			t.Errorf("%s lacks nothing, but: %s", command, stderr)
		}
	}
}

func TestTheListHasTheNamesThatRuntimesAskFor(t *testing.T) {
	_, stdout, stderr := execute(t, "mirror --os rhel9 --image docker.io/busybox:1 --image docker.io/team/app:1 --image r.example.com/app:1")
	for _, want := range []string{"docker.io/library/busybox:1", "docker.io/team/app:1", "r.example.com/app:1"} {
		if !strings.Contains(stdout, "\n"+want+"\n") {
			t.Errorf("%s is not in:\n%s", want, stdout)
		}
	}
	if !strings.Contains(stderr, "this build does not carry it") {
		t.Errorf("a test's program has no image, but: %s", stderr)
	}
}

func TestItIsAKubectlPluginWithCompletion(t *testing.T) {
	for commandLine, want := range map[string]string{
		"/usr/bin/kubectl-gpuwright mirror --help":   "kubectl gpuwright mirror [command]",
		"kubectl_complete-gpuwright mirror config r": "rke2\n",
		"gpuwright __complete status -o j":           "json\n",
		"gpuwright completion bash":                  "__start_gpuwright",
	} {
		var out strings.Builder
		if code := Run(t.Context(), strings.Fields(commandLine), nil, &out, &out); code != exitFine || !strings.Contains(out.String(), want) {
			t.Errorf("%s: exit code %d, and no %q in:\n%s", commandLine, code, want, &out)
		}
	}
}
