// Package overlay lays gpuwright's labels over an object that is somebody else's, so that they can be lifted exactly.
// What they cover is kept in an annotation, which the same write adds.
package overlay

import (
	"encoding/json"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
)

const format = 1

type record struct {
	FormatVersion int               `json:"formatVersion"`
	Labels        map[string]string `json:"labels,omitempty"`
}

// Lay sets the labels, which must include the keys of each earlier call that are still there. An empty value lets the earlier label show.
func Lay(object *metav1.ObjectMeta, labels map[string]string) {
	covered, laid := read(object)
	if !laid {
		covered = map[string]string{}
		for key := range labels {
			if value, present := object.Labels[key]; present {
				covered[key] = value
			}
		}
		encoded, _ := json.Marshal(record{format, covered}) // strings always encode
		metav1.SetMetaDataAnnotation(object, v1alpha1.AnnotationReplacedLabels, string(encoded))
	}
	for key, value := range labels {
		wanted := value != ""
		if !wanted {
			value, wanted = covered[key]
		}
		if wanted {
			metav1.SetMetaDataLabel(object, key, value)
		} else {
			delete(object.Labels, key)
		}
	}
}

// Lift undoes Lay for the keys of these labels. It does nothing to an object that Lay has not touched.
func Lift(object *metav1.ObjectMeta, labels map[string]string) {
	if _, laid := read(object); !laid {
		return
	}
	none := map[string]string{}
	for key := range labels {
		none[key] = ""
	}
	Lay(object, none)
	delete(object.Annotations, v1alpha1.AnnotationReplacedLabels)
}

// read takes a damaged record for one that covers nothing, since the labels are ours all the same.
func read(object *metav1.ObjectMeta) (covered map[string]string, laid bool) {
	encoded, laid := object.Annotations[v1alpha1.AnnotationReplacedLabels]
	var stored record
	if json.Unmarshal([]byte(encoded), &stored) != nil {
		return nil, laid
	}
	return stored.Labels, laid
}
