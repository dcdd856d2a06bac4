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

func TestABadDurationIsNamed(t *testing.T) {
	for maintenance, want := range map[string]string{"evictAfter: 2d": "evictAfter", "drainTimeout: 8": "drainTimeout", "windows: [{duration: 5 minutes}]": "windows[0].duration"} {
		_, err := Parse([]byte("{apiVersion: gpuwright.io/v1alpha1, kind: GPUPolicy, spec: {maintenance: {" + maintenance + "}}}"))
		if err == nil || !strings.Contains(err.Error(), "spec.maintenance."+want) || !strings.Contains(err.Error(), "such as 90m") {
			t.Errorf("%s gives %v", maintenance, err)
		}
	}
}
