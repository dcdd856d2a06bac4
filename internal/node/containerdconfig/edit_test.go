package containerdconfig

import (
	"flag"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"pgregory.net/rapid"
)

func TestMain(m *testing.M) {
	// Defaults, which the command line overrides.
	_ = flag.Set("rapid.seed", "8")
	_ = flag.Set("rapid.checks", "500")
	m.Run()
}

var everything = Wanted{CDI: true, Handler: "nvidia", Program: "/var/lib/gpuwright-runtime/gpuwright-handler", Default: true}

func settingsFor(text string, wanted Wanted) []setting {
	decoded, _ := decode(text)
	cri, _ := lookup(decoded, criTable(2)...).(tree)
	return wanted.settings(cri, criTable(2))
}

// someConfig is a valid file, in the spellings that people and generators use.
func someConfig(t *rapid.T) string {
	pick := func(choices ...string) string { return rapid.SampledFrom(choices).Draw(t, "choice") }
	header := func(rest string) string {
		return pick("", "  ", "\t") + fmt.Sprintf(pick(`[plugins."%s"%s]`, `[plugins.'%s'%s]`, `[ plugins . "%s"%s ]`), criTable(2)[1], rest) + pick("", " # why") + "\n"
	}
	tables := []string{
		header("") + pick("", "enable_cdi = false\n", "  enable_cdi=true # on\n", "\"enable_cdi\" = false\n") + pick("", "sandbox_image = \"pause#3\"\n", "cdi_spec_dirs = [\n  \"/etc/cdi\", # ]\n]\n"),
		header(".containerd") + pick("", "default_runtime_name = \"runc\"\n", "default_runtime_name = \"${RUNTIME}\"\n", "default_runtime_name = '''\nrunc'''\n"),
		header(".containerd.runtimes.runc") + "runtime_type = \"io.containerd.runc.v2\"\n" + pick("", "options.SystemdCgroup = true\n", "options = {SystemdCgroup = true}\n", "pod_annotations = [\n'a',\n'b']\n"),
		header(`.registry.configs."r.test".auth`) + "password = \"hunter2\"\n",
		"[debug]\n" + pick("", "# enable_cdi = true\n", "text = \"\"\"\n[plugins.\"io.containerd.grpc.v1.cri\"]\nenable_cdi = 1\n\"\"\"\"\n", "\"a=b\" = 'c\\'\n"),
		"[[others]]\nenable_cdi = false\n",
	}
	tables = rapid.Permutation(tables).Draw(t, "tables")[:rapid.IntRange(0, len(tables)).Draw(t, "count")]
	text := pick("", "# the admin's\n") + "version = 2\n" + strings.Join(tables, pick("", "\n", "# between\n"))
	return pick("", byteOrderMark) + strings.ReplaceAll(strings.TrimSuffix(text, pick("", "\n")), "\n", pick("\n", "\r\n"))
}

// checkEdit returns what is wrong with an edit, by reading both texts as TOML.
func checkEdit(before, after string, settings []setting) error {
	want, _ := decode(before)
	for _, s := range settings {
		put(want, s)
	}
	got, err := decode(after)
	if diff := cmp.Diff(spell(want), spell(got)); err != nil || diff != "" {
		return fmt.Errorf("the meaning differs (%w):\n%s", err, diff)
	}
	if diff := cmp.Diff(before, strip(after)); diff != "" {
		return fmt.Errorf("the undo differs:\n%s", diff)
	}
	return nil
}

func TestAnEditSetsAllKeepsTheRestAndIsUndoneExactly(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		before, wanted := someConfig(t), everything
		wanted.CDI, wanted.Default = rapid.Bool().Draw(t, "cdi"), rapid.Bool().Draw(t, "default")
		settings := settingsFor(before, wanted)
		after, err := apply(before, settings)
		if err == nil {
			err = checkEdit(before, after, settings)
		}
		if err != nil {
			t.Fatalf("%v\nin:\n%q", err, before)
		}
		if strings.Contains(before, "\r") && strings.Count(after, "\n") != strings.Count(after, "\r\n") {
			t.Fatalf("the line ends are mixed: %q", after)
		}
		if shown := strings.Join(diff(before, after), "\n"); strings.Contains(shown, "hunter2") || !strings.Contains(shown, "+ BinaryName") {
			t.Fatalf("the diff is:\n%s", shown)
		}
	})
}

func FuzzEdit(f *testing.F) {
	for seed := range 20 {
		f.Add(rapid.Custom(someConfig).Example(seed))
	}
	f.Fuzz(func(t *testing.T, before string) {
		diff(before, strip(before))
		settings := settingsFor(before, everything)
		if after, err := apply(before, settings); err == nil {
			if err := checkEdit(before, after, settings); err != nil {
				t.Fatal(err)
			}
		}
	})
}

func TestAnUndoKeepsWhatTheAdminHasAddedSince(t *testing.T) {
	edited, err := apply("version = 2\n", settingsFor("", Wanted{CDI: true}))
	if err != nil {
		t.Fatal(err)
	}
	want := "# new\nversion = 2\n[plugins.\"io.containerd.grpc.v1.cri\"]\n  sandbox_image = 'mine'\n"
	if got := strip("# new\n" + edited + "  sandbox_image = 'mine'\n"); got != want {
		t.Errorf("got:\n%s", got)
	}
}

func TestWhatCannotBeEditedIsRefusedWithoutQuotingIt(t *testing.T) {
	for text, want := range map[string]string{
		"[plugins]\n\"io.containerd.grpc.v1.cri\" = {enable_cdi = false}\n": "inline table",
		"version = 2\npassword = hunter2\n":                                 "line 2 is not valid TOML",
	} {
		if _, err := apply(text, settingsFor(text, everything)); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter") {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestTheHandlerRunsAsTheDefaultOneDoes(t *testing.T) {
	const text = `[plugins."io.containerd.grpc.v1.cri".containerd]
default_runtime_name = "fast"
runtimes.fast = {runtime_type = "io.containerd.runc.v2", base_runtime_spec = "/etc/base.json", options = {BinaryName = "/bin/crun", SystemdCgroup = true}}`
	var got []string
	for _, s := range settingsFor(text, Wanted{Handler: "h", Program: "/h"}) {
		got = append(got, fmt.Sprint(spellKey(s.path[4:]), "=", s.value))
	}
	if want := []string{"h.base_runtime_spec=/etc/base.json", "h.runtime_type=io.containerd.runc.v2", "h.options.BinaryName=/h", "h.options.SystemdCgroup=true"}; !slices.Equal(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestAnUndoKeepsTheAdminsValueForAKeyOfOurs(t *testing.T) {
	const before = criHeader + "enable_cdi = false\n"
	edited, err := apply(before, settingsFor(before, Wanted{CDI: true}))
	if got := strip(strings.Replace(edited, addedMark, "", 1)); err != nil || got != criHeader+"# enable_cdi = false\nenable_cdi = true\n" {
		t.Errorf("got %v, and:\n%s", err, got)
	}
}

func TestTheHandlerTakesTheSettingsOfNVIDIAsAndNotItsProgram(t *testing.T) {
	const text = `[plugins."io.containerd.grpc.v1.cri".containerd]
default_runtime_name = "nvidia"
runtimes.nvidia = {runtime_type = "io.containerd.runc.v2", options = {BinaryName = "/usr/bin/nvidia-container-runtime", SystemdCgroup = true}}`
	decoded, _ := decode(text)
	if name, program := (&Wanted{Handler: "h"}).model(lookup(decoded, criTable(2)...).(tree)); name != "nvidia" || program != "runc" {
		t.Errorf("got %s and %s", name, program)
	}
}
