package install

import (
	"errors"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"
	chartutil "helm.sh/helm/v4/pkg/chart/v2/util"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuwright/gpuwright/internal/base/version"
	"github.com/gpuwright/gpuwright/internal/cli/oci"
	"github.com/gpuwright/gpuwright/internal/cli/userfile"
)

func fromText(text string) (Values, error) {
	return (&Sources{Files: []string{"-"}}).Read(strings.NewReader(text))
}

func TestChartAndProgramsShareOneVersion(t *testing.T) {
	written, err := chartutil.LoadChartfile("../../../charts/gpuwright/Chart.yaml")
	if err != nil {
		t.Fatal(err)
	}
	if written.Version != version.Version || written.AppVersion != version.Version {
		t.Errorf("the chart is %s for %s, and the programs are %s", written.Version, written.AppVersion, version.Version)
	}
}

func TestValuesAsPeopleSaveThem(t *testing.T) {
	const clean = "logLevel: debug\nagent:\n  nodeSelector: {pool: a}\n"
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	if err != nil {
		t.Fatal(err)
	}
	want := Values{"logLevel": "debug", "agent": map[string]any{"nodeSelector": map[string]any{"pool": "a"}}}
	for name, text := range map[string]string{
		"clean":             clean,
		"CRLF":              strings.ReplaceAll(clean, "\n", "\r\n"),
		"BOM and a marker":  "\ufeff---\n" + clean,
		"UTF-16":            utf16,
		"several documents": "# ours\r\nlogLevel: warn\r\n---\r\n---\r\n" + clean + "--- # the end",
	} {
		got, err := fromText(text)
		if diff := cmp.Diff(want, got); err != nil || diff != "" {
			t.Errorf("%s: %v\n%s", name, err, diff)
		}
	}
	if _, err := fromText(strings.Repeat("#", userfile.MaxSize+1)); err == nil || !strings.Contains(err.Error(), "1 MiB") {
		t.Errorf("a huge file gives %v", err)
	}
}

func TestAnUpgradeKeepsTheValuesButNotTheImage(t *testing.T) {
	installed, _ := fromText("registry: old.example.com\nlogLevel: debug\nimage: {digest: 'sha256:" + strings.Repeat("0", 64) + "', pullPolicy: Always}")
	pinned, _ := fromText("image: {tag: mine}")
	carried := &oci.Image{Root: oci.Memory{}.Add("", []byte("ours"))}
	digest := carried.Root.Digest
	for want, request := range map[string]Request{
		"old.example.com/gpuwright@" + digest.String():      {Carried: carried},
		"new.example.com/team/gpuwright@" + digest.String(): {Carried: carried, Registry: "new.example.com/team/"},
		"m.example.com/gpu/gpuwright@" + digest.String():    {Carried: carried, Mirror: "m.example.com/gpu"},
		"old.example.com/gpuwright:mine":                    {Carried: carried, Values: pinned},
		"old.example.com/gpuwright:" + version.Version:      {},
	} {
		plan, err := request.Plan(installed)
		if err != nil {
			t.Fatal(err)
		}
		manifests, err := Manifests(t.Context(), "gpuwright", plan.Values)
		if err != nil || plan.Image.String() != want || strings.Count(manifests, `image: "`+want+`"`) != 2 {
			t.Errorf("the image is %s (%v), want %s in both workloads", plan.Image, err, want)
		}
		if !strings.Contains(manifests, "-log-level=debug") || !strings.Contains(manifests, "imagePullPolicy: Always") {
			t.Errorf("%s: an installed value was dropped", want)
		}
	}
	if _, err := (&Request{Carried: carried}).Plan(nil); !errors.Is(err, ErrNoRegistry) {
		t.Errorf("no registry gives %v", err)
	}
}

func TestManifestsAreStableAndRelaxOnlyOurOwnNamespace(t *testing.T) {
	values, _ := fromText("registry: r.example.com\nagent: {nodeSelector: {b: '1', a: '2'}}")
	render := func(namespace string) string {
		manifests, err := Manifests(t.Context(), namespace, values)
		if err != nil {
			t.Fatal(err)
		}
		return manifests
	}
	own := render("gpuwright")
	if own != render("gpuwright") || !strings.Contains(own, "-node-selector=a=2,b=1,kubernetes.io/os=linux") {
		t.Error("two renderings differ, or the controller does not get the agent's selector")
	}
	if !strings.Contains(own, "enforce: privileged") || strings.Contains(render("kube-system"), "kind: Namespace") {
		t.Error("the namespace belongs in the manifests only when it is ours")
	}
}

func TestAPreloadedImageIsNeverPulledUntilARegistryIsNamed(t *testing.T) {
	var installed Values
	for _, step := range []struct {
		request Request
		want    string
	}{
		{Request{Preloaded: true}, `"localhost/gpuwright:` + version.Version + `" imagePullPolicy: Never`},
		{Request{}, `"localhost/gpuwright:` + version.Version + `" imagePullPolicy: Never`},
		{Request{Registry: "r.example.com"}, `"r.example.com/gpuwright:` + version.Version + `" imagePullPolicy: IfNotPresent`},
	} {
		plan, err := step.request.Plan(installed)
		if err != nil {
			t.Fatal(err)
		}
		installed = plan.Values
		if manifests, err := Manifests(t.Context(), "gpuwright", installed); strings.Count(strings.Join(strings.Fields(manifests), " "), step.want) != 2 {
			t.Errorf("want %s in both workloads (%v)", step.want, err)
		}
	}
}

func TestATokenThatExpiresIsNotStored(t *testing.T) {
	const ecr = "1.dkr.ecr.us-east-1.amazonaws.com"
	_, err := PullLogin([]byte(`{"auths": {"`+ecr+`": {"username": "AWS", "password": "hunter2"}}}`), ecr)
	if err == nil || !strings.Contains(err.Error(), "12 hours") || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("got %v", err)
	}
}

func TestWhatOpenShiftPutsInANamespaceDoesNotKeepIt(t *testing.T) {
	for object, want := range map[string]bool{
		"ServiceAccount/builder": true, "RoleBinding/system:image-pullers": true, "Secret/deployer-dockercfg-x7k2p": true, "ConfigMap/openshift-service-ca.crt": true,
		"ServiceAccount/builder2": false, "Secret/default": false, "ConfigMap/builder": false,
	} {
		kind, name, _ := strings.Cut(object, "/")
		if got := goesWithUs(kind, &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Name: name}}); got != want {
			t.Errorf("%s goes with us: %t", object, got)
		}
	}
}

func TestThePullSecretHasOneLoginAndJoinsTheOthersOnce(t *testing.T) {
	const config = `{"auths": {"https://m.example.com/v2/": {"auth": "bWU6cHc="}, "other.example.com": {"auth": "b3RoZXI6c2VjcmV0"}}}`
	if login, err := PullLogin([]byte(config), "m.example.com"); string(login) != `{"auths":{"m.example.com":{"auth":"bWU6cHc="}}}` {
		t.Errorf("got %s, %v", login, err)
	}
	for content, want := range map[string]string{config: "docker login absent.example.com", "hunter2": "not a Docker config.json"} {
		if _, err := PullLogin([]byte(content), "absent.example.com"); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	values, _ := fromText("imagePullSecrets: [{name: mine}]")
	want, _ := fromText("imagePullSecrets: [{name: mine}, {name: gpuwright-pull}]")
	if diff := cmp.Diff(want, withPullSecret(withPullSecret(values))); diff != "" {
		t.Error(diff)
	}
}
