package containerdconfig

import (
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/gpuwright/gpuwright/internal/model/distro"
	"github.com/gpuwright/gpuwright/internal/node/host/hosttest"
)

const (
	criHeader = "[plugins.\"io.containerd.grpc.v1.cri\"]\n"
	ownCRI    = "version = 2\n" + criHeader + "  sandbox_image = \"mine\"\n"
	importing = "imports = [\"conf.d/*.toml\"]\n"
)

type texts = map[string]string

func carryOut(t *testing.T, h *hosttest.Host, files *Files, wanted Wanted) (edited texts) {
	t.Helper()
	plan, err := files.Plan(wanted)
	if err != nil {
		t.Fatal(err)
	}
	edited, files.Earlier = texts{}, plan.Files
	for _, edit := range plan.Edits {
		if edited[edit.Path] = edit.After; edit.After == "" {
			h.Remove(edit.Path)
		} else {
			h.Write(edit.Path, edit.After)
		}
	}
	return edited
}

func TestEachWayIn(t *testing.T) {
	const main, dropIn, on = "/c/config.toml", "/c/conf.d/zz-gpuwright.toml", "enable_cdi = true"
	way := func(name string) distro.Way {
		return distro.WayFor(name, map[string]string{
			"k3s": "/run/k3s/containerd/containerd.sock", "k0s": "/run/k0s/containerd.sock", "microk8s": "/var/snap/microk8s/common/run/containerd.sock",
		}[name])
	}
	// want has a piece of each file that is edited.
	for name, test := range map[string]struct {
		distribution string
		merges       bool
		files, want  texts
	}{
		"a plain file":                     {"kubeadm", false, texts{main: ownCRI}, texts{main: on}},
		"no file":                          {"kubeadm", false, texts{}, texts{main: "version = 2"}},
		"version 1":                        {"kubeadm", false, texts{main: "root = '/x'\n"}, texts{main: "[plugins.cri]"}},
		"the import that replaces a table": {"kubeadm", false, texts{main: importing + ownCRI, "/c/conf.d/a.toml": ownCRI}, texts{"/c/conf.d/a.toml": on}},
		"imports that merge":               {"kubeadm", true, texts{main: importing + "version = 3\n"}, texts{dropIn: "cri.v1.runtime"}},
		"a drop-in with a copy":            {"canonical", false, texts{main: importing + ownCRI}, texts{dropIn: `sandbox_image = "mine"`}},
		"a template with variables": {
			"microk8s", false,
			texts{main: ownCRI, "/c/containerd-template.toml": ownCRI + "x = \"${SNAP}\"\n"},
			texts{"/c/containerd-template.toml": "${SNAP}"},
		},
		"no Go template yet": {
			"k3s", true,
			texts{main: "version = 3\n"},
			texts{"/c/config-v3.toml.tmpl": `{{ template "base" . }}`, "/c/config-v3.toml.d/zz-gpuwright.toml": "version = 3"},
		},
		"the admin's older Go template": {
			"k3s", true,
			texts{main: ownCRI, "/c/config.toml.tmpl": "{{ template \"base\" . }}\n# mine\n"},
			texts{"/c/config.toml.tmpl": "# mine", "/c/config.toml.d/zz-gpuwright.toml": "version = 2"},
		},
		"a watched directory":    {"k0s", false, texts{main: "# k0s_managed=true\n" + ownCRI}, texts{"/etc/k0s/containerd.d/zz-gpuwright.toml": on}},
		"which is not in charge": {"k0s", false, texts{main: ownCRI}, texts{main: on}},
	} {
		t.Run(name, func(t *testing.T) {
			h := hosttest.New(t)
			for file, text := range test.files {
				h.Write(file, text)
			}
			files := &Files{Root: h.Root, Main: main, Way: way(test.distribution), Merges: test.merges}
			edited, original := carryOut(t, h, files, Wanted{CDI: true}), texts{}
			for file, text := range edited {
				if original[file] = test.files[file]; test.want[file] == "" || !strings.Contains(text, test.want[file]) || len(edited) != len(test.want) {
					t.Errorf("want %v; %s has:\n%s", test.want, file, text)
				}
			}
			if again := carryOut(t, h, files, Wanted{CDI: true}); len(again) > 0 || len(edited) == 0 {
				t.Errorf("the first plan edits %v, and the second %v", edited, again)
			}
			if diff := cmp.Diff(original, carryOut(t, h, files, Wanted{})); diff != "" {
				t.Errorf("the undo (-want +got):\n%s", diff)
			}
		})
	}
}

func TestAnAdminsLaterLinesCauseNoEdit(t *testing.T) {
	h := hosttest.New(t)
	h.Write(stockConfig, ownCRI)
	files := &Files{Root: h.Root, Main: stockConfig}
	const later = "# a note\n[debug]\nlevel = 'warn'\n"
	h.Write(stockConfig, carryOut(t, h, files, everything)[stockConfig]+later)
	if edited := carryOut(t, h, files, everything); len(edited) > 0 {
		t.Errorf("got %v", edited)
	}
	if got := carryOut(t, h, files, Wanted{})[stockConfig]; got != ownCRI+later {
		t.Errorf("the undo leaves:\n%s", got)
	}
}

func TestAHugeFileIsRefused(t *testing.T) {
	h := hosttest.New(t)
	h.Write(stockConfig, strings.Repeat("#\n", maxFileSize))
	if _, err := (Files{Root: h.Root, Main: stockConfig}).Plan(everything); err == nil || !strings.Contains(err.Error(), "1 MiB") {
		t.Errorf("got %v", err)
	}
}
