package preview

import (
	"fmt"
	"strings"
	"testing"
)

func TestParse(t *testing.T) {
	const policy = "apiVersion: gpuwright.io/v1alpha1\nkind: GPUPolicy\nmetadata: {name: a}\n"
	for content, want := range map[string]string{
		strings.ReplaceAll("# note\n---\n"+policy+"---\nkind: ConfigMap\n---\n"+policy, "\n", "\r\n"): "2 <nil>",
		`{"kind": "List", "items": [{"apiVersion": "gpuwright.io/v1alpha1", "kind": "GPUPolicy"}]}`:   "1 <nil>",
		policy + "spec: {driver: {release: x}}":                                                       `unknown field "release"`,
		policy + "spec: {driver: {version: 580.10}}":                                                  "spec.driver.version has to be text",
		"apiVersion: v1\nkind: GPUPolicy":                                                             "apiVersion is gpuwright.io/v1alpha1",
		policy + "---\n[":                                                                             "document 2",
		"":                                                                                            "no GPUPolicy",
	} {
		policies, err := Parse([]byte(content))
		if got := fmt.Sprint(len(policies), err); !strings.Contains(got, want) {
			t.Errorf("%q: got %s, want %s", content, got, want)
		}
	}
}
