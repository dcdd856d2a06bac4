package install

import (
	"errors"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-containerregistry/pkg/v1/empty"
	"golang.org/x/text/encoding/unicode"

	"github.com/gpuwright/gpuwright/internal/userfile"
	"github.com/gpuwright/gpuwright/internal/version"
)

func fromText(text string) (Values, error) {
	return (&Sources{Files: []string{"-"}, Stdin: strings.NewReader(text)}).Read()
}

func TestChartAndProgramsShareOneVersion(t *testing.T) {
	loaded, err := loadChart()
	if err != nil {
		t.Fatal(err)
	}
	if loaded.Metadata.Version != version.Version || loaded.Metadata.AppVersion != version.Version {
		t.Errorf("the chart is %s for %s, and the programs are %s", loaded.Metadata.Version, loaded.Metadata.AppVersion, version.Version)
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
	digest, err := empty.Image.Digest()
	if err != nil {
		t.Fatal(err)
	}
	for want, request := range map[string]Request{
		"old.example.com/gpuwright@" + digest.String():      {Carried: empty.Image},
		"new.example.com/team/gpuwright@" + digest.String(): {Carried: empty.Image, Registry: "new.example.com/team/"},
		"old.example.com/gpuwright:mine":                    {Carried: empty.Image, Values: pinned},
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
	if _, err := (&Request{Carried: empty.Image}).Plan(nil); !errors.Is(err, ErrNoRegistry) {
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
