package compact

import (
	"hash/maphash"
	"maps"
	"reflect"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
)

// What is in a cache is never changed, so equal parts can be one. These remember a fixed number of values,
// and a value that they have forgotten only costs its memory again.
var (
	annotationSets  = recent[map[string]string]{equal: maps.Equal[map[string]string, map[string]string]}
	podLabelSets    = recent[map[string]string]{equal: maps.Equal[map[string]string, map[string]string]}
	resourceLists   recent[corev1.ResourceList]
	podConditions   recent[[]corev1.PodCondition]
	ruleLists       recent[[]v1alpha1.GPURule]
	registeredLists recent[[]v1alpha1.RegisteredResource]
	platforms       recent[*v1alpha1.Platform]
	runtimes        recent[*v1alpha1.Runtime]
	drivers         recent[*v1alpha1.Driver]
	numaNodes       recent[*int32]

	texts struct {
		sync.Mutex
		byHash [4096]string
	}
	seed = maphash.MakeSeed()
)

// share points each string at an equal one that has been seen before.
func share(fields ...*string) {
	texts.Lock()
	defer texts.Unlock()
	for _, field := range fields {
		slot := &texts.byHash[maphash.String(seed, *field)%uint64(len(texts.byHash))]
		if *slot != *field {
			*slot = *field
		}
		*field = *slot
	}
}

// sharedText makes a string only of text that has not been seen before.
func sharedText(text []byte) string {
	texts.Lock()
	defer texts.Unlock()
	slot := &texts.byHash[maphash.Bytes(seed, text)%uint64(len(texts.byHash))]
	if *slot != string(text) {
		*slot = string(text)
	}
	return *slot
}

// recent does the same for a type of which a fleet has few different values.
type recent[T any] struct {
	// equal stands in for reflect.DeepEqual, which is slow on maps.
	equal func(a, b T) bool

	mu     sync.Mutex
	values []T
}

func (r *recent[T]) share(value T) T {
	const remembered = 8
	r.mu.Lock()
	defer r.mu.Unlock()
	at := slices.IndexFunc(r.values, func(known T) bool {
		if r.equal != nil {
			return r.equal(known, value)
		}
		return reflect.DeepEqual(known, value)
	})
	if at >= 0 {
		value = r.values[at]
		r.values = slices.Delete(r.values, at, at+1)
	}
	r.values = slices.Insert(r.values[:min(len(r.values), remembered-1)], 0, value)
	return value
}
