package openshift

import (
	"slices"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/base/imagename"
)

// The kinds that say where a cluster's images come from.
var (
	imageStream         = metav1.TypeMeta{APIVersion: "image.openshift.io/v1", Kind: "ImageStream"}
	digestMirrorSet     = metav1.TypeMeta{APIVersion: "config.openshift.io/v1", Kind: "ImageDigestMirrorSet"}
	contentSourcePolicy = metav1.TypeMeta{APIVersion: "operator.openshift.io/v1alpha1", Kind: "ImageContentSourcePolicy"}
	tagMirrorSet        = metav1.TypeMeta{APIVersion: "config.openshift.io/v1", Kind: "ImageTagMirrorSet"}
)

// MirrorSet is OpenShift's ImageDigestMirrorSet, ImageTagMirrorSet or older ImageContentSourcePolicy.
type MirrorSet struct {
	metav1.TypeMeta `json:",inline"`
	Metadata        metav1.ObjectMeta `json:"metadata"`
	Spec            struct {
		ByDigest []mirrorRule `json:"imageDigestMirrors,omitempty"`
		ByTag    []mirrorRule `json:"imageTagMirrors,omitempty"`
		Legacy   []mirrorRule `json:"repositoryDigestMirrors,omitempty"`
	} `json:"spec"`
}

type mirrorRule struct {
	Source  string   `json:"source"`
	Mirrors []string `json:"mirrors"`
}

// digestSources lists the repositories for which it has a mirror.
func (s *MirrorSet) digestSources() (sources []string) {
	for _, rule := range slices.Concat(s.Spec.ByDigest, s.Spec.Legacy) {
		if len(rule.Mirrors) > 0 {
			sources = append(sources, rule.Source)
		}
	}
	return sources
}

// MirrorSets needs both kinds, since a digest mirror is not asked for a tag, and driver images go by tag.
func MirrorSets(mirror string, images []imagename.Name) []*MirrorSet {
	add := func(rules *[]mirrorRule, image imagename.Name) {
		if !slices.ContainsFunc(*rules, func(rule mirrorRule) bool { return rule.Source == image.Repository() }) {
			*rules = append(*rules, mirrorRule{image.Repository(), []string{image.In(mirror).Repository()}})
		}
	}
	named := metav1.ObjectMeta{Name: v1alpha1.AppName}
	byDigest, byTag := &MirrorSet{TypeMeta: digestMirrorSet, Metadata: named}, &MirrorSet{TypeMeta: tagMirrorSet, Metadata: named}
	for _, image := range images {
		if add(&byDigest.Spec.ByDigest, image); image.Digest == "" {
			add(&byTag.Spec.ByTag, image)
		}
	}
	return slices.DeleteFunc([]*MirrorSet{byDigest, byTag}, func(set *MirrorSet) bool { return len(set.Spec.ByDigest)+len(set.Spec.ByTag) == 0 })
}
