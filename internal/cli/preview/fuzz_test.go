package preview

import (
	"bytes"
	"reflect"
	"testing"
	"unicode/utf8"
)

func FuzzParse(f *testing.F) {
	f.Add([]byte("apiVersion: gpuwright.io/v1alpha1\nkind: GPUPolicy\nmetadata: {name: a}\nspec: {gpus: [{mig: {1g.10gb: 7}}]}\n---\nkind: List\nitems: [{kind: Pod}]\n"))
	f.Fuzz(func(t *testing.T, content []byte) {
		policies, err := Parse(content)
		if (err == nil) == (len(policies) == 0) {
			t.Fatalf("%d policies, and the error %v", len(policies), err)
		}
		if err != nil || bytes.ContainsRune(content, '\r') || !utf8.Valid(content) {
			return
		}
		if fromWindows, err := Parse(bytes.ReplaceAll(content, []byte("\n"), []byte("\r\n"))); !reflect.DeepEqual(fromWindows, policies) {
			t.Errorf("with CRLF it is %+v (%v), and not %+v", fromWindows, err, policies)
		}
	})
}
