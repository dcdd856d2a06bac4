package runtimeshim

import (
	"encoding/json"
	"io/fs"
	"strings"
	"testing"

	oci "github.com/opencontainers/runtime-spec/specs-go"
	cdispec "tags.cncf.io/container-device-interface/specs-go"
)

func twoGPUs(gpus *GPUs) error {
	marking := func(name string) cdispec.ContainerEdits { return cdispec.ContainerEdits{Env: []string{name + "=1"}} }
	gpus.Spec = &cdispec.Spec{ContainerEdits: marking("driver"), Devices: []cdispec.Device{{Name: "a", ContainerEdits: marking("a")}, {Name: "b", ContainerEdits: marking("b")}}}
	gpus.Names = map[string][]string{"all": {"a", "b"}, "0": {"a"}, "1": {"b"}, "none": nil}
	return nil
}

// granted words what a container gets, or the error.
func granted(t *testing.T, allowed, namespace string, load func(*GPUs) error, values ...string) string {
	t.Helper()
	container := oci.Spec{Process: &oci.Process{}, Annotations: map[string]string{"namespace": namespace}}
	for _, value := range values {
		container.Process.Env = append(container.Process.Env, visibleDevices+"="+value)
	}
	config, _ := json.Marshal(&container)
	edited, err := (&Settings{NamespaceAnnotation: "namespace", Namespaces: strings.Fields(allowed)}).edit(config, load)
	if err != nil {
		return err.Error()
	} else if edited == nil {
		return "untouched"
	}
	if err := json.Unmarshal(edited, &container); err != nil {
		t.Fatal(err)
	}
	return strings.ReplaceAll(strings.Join(container.Process.Env[len(values):], " "), "=1", "")
}

func TestOnlyAllowedNamespacesGetWhatTheVariableNames(t *testing.T) {
	for _, test := range []struct{ allowed, namespace, values, want string }{
		{"media", "media", "all", "driver a b"},
		{"media", "media", "1", "driver b"},
		{"media", "media", "1,0,1", "driver a b"},
		{"media", "media", "none", "driver"},
		{"*", "any", "0", "driver a"},
		{"media", "other", "all", "untouched"},
		{"", "media", "all", "untouched"},
		{"*", "", "all", "untouched"},
		{"media", "media", "", "untouched"},
		{"media", "media", "all void", "untouched"},
		{"media", "media", "7", `NVIDIA_VISIBLE_DEVICES names "7", which is no GPU in service here; use all, an index or a UUID`},
	} {
		if got := granted(t, test.allowed, test.namespace, twoGPUs, strings.Fields(test.values)...); got != test.want {
			t.Errorf("%+v: got %q", test, got)
		}
	}
}

func TestOnlyAContainerThatIsDueAGPUWaitsForIt(t *testing.T) {
	missing := func(*GPUs) error { return fs.ErrNotExist }
	if due, other := granted(t, "media", "media", missing, "all"), granted(t, "media", "other", missing, "all"); !strings.Contains(due, "not ready") || other != "untouched" {
		t.Errorf("got %q and %q", due, other)
	}
}
