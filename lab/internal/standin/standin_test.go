package standin

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/BurntSushi/toml"
	"github.com/google/go-cmp/cmp"

	"github.com/gpuwright/gpuwright/lab/internal/files"
)

func writeFiles(t *testing.T, dir string, contents map[string]string) {
	t.Helper()
	tree := files.NewTree(dir)
	for name, content := range contents {
		tree.Write(name, content, 0o644)
	}
	if err := tree.Err(); err != nil {
		t.Fatal(err)
	}
}

func readFile(t *testing.T, path string) string {
	t.Helper()
	content, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return string(content)
}

func TestRancherTemplates(t *testing.T) {
	const (
		v2, v3 = "config.toml.tmpl", "config-v3.toml.tmpl"
		base   = `{{ template "base" . }}` + "\n"
		mirror = `[plugins."io.containerd.grpc.v1.cri".registry.mirrors."registry.example.test"]`
	)
	nvidia := map[string]extraRuntime{"nvidia": {RuntimeType: "io.containerd.runc.v2", BinaryName: "/opt/nvidia-container-runtime"}}
	for name, test := range map[string]struct {
		settings   Settings
		templates  map[string]string
		runtimes   map[string]extraRuntime
		has, lacks []string
		wantErr    string
	}{
		"built in": {settings: Settings{Containerd2: true}, has: []string{"version = 3", "pause", rancherSocket}, lacks: []string{"nvidia", "imports"}},
		"drop-ins": {settings: Settings{Containerd2: true, KubernetesMinor: 37}, has: []string{"config-v3.toml.d/*.toml"}},
		"old template on containerd 2": {
			settings: Settings{Containerd2: true}, templates: map[string]string{v2: base + mirror}, has: []string{"version = 2", "pause", mirror},
		},
		"new template hides the old": {
			settings: Settings{Containerd2: true}, templates: map[string]string{v2: base + mirror, v3: base}, has: []string{"version = 3"}, lacks: []string{mirror},
		},
		"containerd 1 knows no new template": {templates: map[string]string{v3: "# ignored"}, has: []string{"version = 2"}, lacks: []string{"ignored"}},
		"without the base":                   {templates: map[string]string{v2: mirror}, runtimes: nvidia, has: []string{mirror}, lacks: []string{"pause", "nvidia"}},
		"detected runtime": {
			settings: Settings{DefaultRuntime: "nvidia"}, runtimes: nvidia, has: []string{`default_runtime_name = "nvidia"`, "/opt/nvidia-container-runtime"},
		},
		"default runtime has gone": {settings: Settings{DefaultRuntime: "nvidia"}, wantErr: "was not found"},
		"broken template":          {templates: map[string]string{v2: "{{"}, wantErr: v2},
	} {
		t.Run(name, func(t *testing.T) {
			agent := rancher{dataDir: t.TempDir()}
			writeFiles(t, agent.configDir(), test.templates)
			test.settings.PauseImage = "pause"
			config, err := agent.render(test.settings, test.runtimes)
			if (err != nil) != (test.wantErr != "") || err != nil && !strings.Contains(err.Error(), test.wantErr) {
				t.Fatalf("got error %v, want %q", err, test.wantErr)
			}
			if _, err := toml.Decode(config, new(map[string]any)); err != nil {
				t.Errorf("%v in:\n%s", err, config)
			}
			for _, text := range test.has {
				if !strings.Contains(config, text) {
					t.Errorf("no %q in:\n%s", text, config)
				}
			}
			for _, text := range test.lacks {
				if strings.Contains(config, text) {
					t.Errorf("%q in:\n%s", text, config)
				}
			}
		})
	}
}

func TestMicroK8sExpandsFewerVariablesInTheTemplateThanInArguments(t *testing.T) {
	if got, want := expandTemplate("${SNAP} ${SNAP_DATA} ${SNAP_COMMON} $SNAP ${RUNTIME_TYPE}", strings.ToLower),
		"snap snap_data ${SNAP_COMMON} $SNAP runtime_type"; got != want {
		t.Errorf("got template %q, want %q", got, want)
	}
	got := expandArguments("--root ${SNAP_COMMON}/root\n# --off\n\n--labels=\"a=b\"", strings.ToLower)
	if diff := cmp.Diff([]string{"--root", "snap_common/root", "--labels=a=b"}, got); diff != "" {
		t.Errorf("arguments (-want +got):\n%s", diff)
	}
}

const criTable = "version = 2\n[plugins.\"io.containerd.grpc.v1.cri\"]\n"

func newK0sConfig(t *testing.T, contents map[string]string) k0sConfig {
	dir := t.TempDir()
	contents["defaults"] = criTable + `sandbox_image = "pause"`
	writeFiles(t, dir, contents)
	in := func(name string) string { return filepath.Join(dir, name) }
	return k0sConfig{defaults: in("defaults"), dropIns: in("d"), main: in("main"), cri: in("cri")}
}

func TestK0sMergesCRIDropInsAndImportsTheRest(t *testing.T) {
	config := newK0sConfig(t, map[string]string{"d/cdi.toml": criTable + "enable_cdi = true", "d/other.toml": "oom_score = 1"})
	if err := config.write(); err != nil {
		t.Fatal(err)
	}
	if cri := readFile(t, config.cri); !strings.Contains(cri, "enable_cdi = true") || !strings.Contains(cri, "pause") {
		t.Errorf("not merged:\n%s", cri)
	}
	if main := readFile(t, config.main); !strings.HasPrefix(main, k0sMarker) || !strings.Contains(main, "other.toml") || strings.Contains(main, "cdi.toml") {
		t.Errorf("wrong imports:\n%s", main)
	}

	config.version3 = true
	if err := config.write(); err == nil || !strings.Contains(err.Error(), "version 3") {
		t.Errorf("after the upgrade: got error %v, want a refusal of the old drop-in", err)
	}
}

func TestK0sLeavesAnUnmarkedConfigAlone(t *testing.T) {
	config := newK0sConfig(t, map[string]string{"main": "# mine"})
	if err := config.write(); err != nil || readFile(t, config.main) != "# mine" {
		t.Errorf("got %q (%v)", readFile(t, config.main), err)
	}
}
