package addons

import (
	"slices"
	"testing"
)

func TestObjectsHaveTheirCollections(t *testing.T) {
	for name, want := range map[string]string{
		"runtime-classes": "/apis/node.k8s.io/v1/runtimeclasses",
		"openshift":       "/apis/security.openshift.io/v1/securitycontextconstraints",
	} {
		objects, err := read(name)
		if err != nil {
			t.Fatal(err)
		}
		var collections []string
		for _, object := range objects {
			collections = append(collections, collection(object))
		}
		if !slices.Contains(collections, want) {
			t.Errorf("%s: no %s among %v", name, want, collections)
		}
	}
}
