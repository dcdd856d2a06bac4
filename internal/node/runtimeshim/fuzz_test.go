package runtimeshim

import (
	"bytes"
	"encoding/json"
	"testing"

	oci "github.com/opencontainers/runtime-spec/specs-go"
)

func FuzzEdit(f *testing.F) {
	f.Add([]byte(`{"process": {"env": ["NVIDIA_VISIBLE_DEVICES=0, all"]}, "annotations": {"namespace": "media"}, "mounts": [{"destination": "/a"}], "linux": {}}`))
	f.Fuzz(func(t *testing.T, config []byte) {
		edited, err := (&Settings{NamespaceAnnotation: "namespace", Namespaces: []string{"media"}}).edit(bytes.Clone(config), twoGPUs)
		if edited == nil {
			return
		}
		var container oci.Spec
		if err != nil || json.Unmarshal(edited, &container) != nil || container.Annotations["namespace"] != "media" {
			t.Errorf("it is given a GPU as %s (%v)", edited, err)
		}
	})
}
