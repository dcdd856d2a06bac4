package openshift

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"sigs.k8s.io/controller-runtime/pkg/client"
)

// ImageSources is what a cluster's objects say of its images. It stays empty on any other distribution.
type ImageSources struct {
	// toolkits are the Driver Toolkit's images, by OS release.
	toolkits map[string]string
	// digestMirrored are the repositories that the cluster already takes from a mirror.
	digestMirrored []string
}

// Kinds returns what Add reads, each with the options that narrow its list.
func (*ImageSources) Kinds() map[metav1.TypeMeta][]client.ListOption {
	return map[metav1.TypeMeta][]client.ListOption{
		imageStream:         {client.InNamespace(ToolkitStreamKey.Namespace), client.MatchingFields{"metadata.name": ToolkitStreamKey.Name}},
		digestMirrorSet:     nil,
		contentSourcePolicy: nil,
	}
}

// Add takes an object as JSON, and passes over one that says nothing of images.
func (s *ImageSources) Add(object []byte, kind, name string) (err error) {
	switch {
	case kind == imageStream.Kind && name == ToolkitStreamKey.Name:
		var stream toolkitStream
		err = json.Unmarshal(object, &stream)
		s.toolkits = stream.images()
	case kind == digestMirrorSet.Kind || kind == contentSourcePolicy.Kind:
		var set MirrorSet
		err = json.Unmarshal(object, &set)
		s.digestMirrored = append(s.digestMirrored, set.digestSources()...)
	}
	return err
}

// ToolkitsFor returns the Driver Toolkit's images for a release, or for the start of one, as some Nodes show no more.
func (s *ImageSources) ToolkitsFor(release string) (images []string) {
	for _, tag := range slices.Sorted(maps.Keys(s.toolkits)) {
		if tag == release || strings.HasPrefix(tag, release+".") {
			images = append(images, s.toolkits[tag])
		}
	}
	return images
}

// MirrorsByDigest reports whether the cluster's own rules take an image with a digest from some mirror.
func (s *ImageSources) MirrorsByDigest(repository string) bool {
	registry, _, _ := strings.Cut(repository, "/")
	return slices.ContainsFunc(s.digestMirrored, func(source string) bool {
		domain, wildcard := strings.CutPrefix(source, "*")
		return wildcard && strings.HasSuffix(registry, domain) || strings.HasPrefix(repository+"/", source+"/")
	})
}
