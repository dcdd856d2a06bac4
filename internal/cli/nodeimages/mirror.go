// Package nodeimages says how the nodes of each distribution get images from elsewhere than their home.
package nodeimages

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/gpuwright/gpuwright/internal/base/imagename"
	"github.com/gpuwright/gpuwright/internal/cluster/openshift"
)

// File is a piece of configuration that has a runtime take images from a mirror under their own names.
type File struct {
	// Path is on each node. It is left out for what is applied to the cluster.
	Path    string `json:"path,omitempty"`
	Content string `json:"content"`
}

// Mirror is a registry as nodes reach it.
type Mirror struct {
	// Name is a host with an optional path.
	Name string
	// CAPath is where nodes have its CA's certificate, if that is a private one.
	CAPath string
}

type configurer func(mirror Mirror, images []imagename.Name) ([]File, error)

var configurers = map[string]configurer{"openshift": openShift, "k3s": rancher("k3s"), "rke2": rancher("rke2"), "containerd": containerd}

// Runtimes lists what Configure takes.
func Runtimes() []string { return slices.Sorted(maps.Keys(configurers)) }

// Configure returns the files for one of the Runtimes. Our own image has no other home, so it needs no rule.
func Configure(runtime string, mirror Mirror, images []imagename.Name) ([]File, error) {
	configure := configurers[runtime]
	if configure == nil {
		return nil, fmt.Errorf("%q is not one of %s", runtime, strings.Join(Runtimes(), ", "))
	}
	return configure(mirror, slices.DeleteFunc(slices.Clone(images), func(image imagename.Name) bool {
		return image.Registry == imagename.Local || image.In(mirror.Name) == image
	}))
}

func openShift(mirror Mirror, images []imagename.Name) (files []File, err error) {
	for _, set := range openshift.MirrorSets(mirror.Name, images) {
		content, err := yaml.Marshal(set)
		if err != nil {
			return nil, err
		}
		files = append(files, File{Content: "---\n" + string(content)})
	}
	return files, nil
}

func rancher(distribution string) configurer {
	type route struct {
		Endpoint []string          `json:"endpoint"`
		Rewrite  map[string]string `json:"rewrite,omitempty"`
	}
	type access struct {
		TLS struct {
			CAFile string `json:"ca_file"`
		} `json:"tls"`
	}
	return func(mirror Mirror, images []imagename.Name) ([]File, error) {
		host, path, _ := strings.Cut(mirror.Name, "/")
		registries := struct {
			Mirrors map[string]route  `json:"mirrors"`
			Configs map[string]access `json:"configs,omitempty"`
		}{map[string]route{}, map[string]access{}}
		for _, image := range images {
			if _, known := registries.Mirrors[image.Registry]; !known {
				registries.Mirrors[image.Registry] = route{[]string{"https://" + host}, map[string]string{}}
			}
			if path != "" {
				registries.Mirrors[image.Registry].Rewrite["^"+regexp.QuoteMeta(image.Path)+"$"] = image.In(mirror.Name).Path
			}
		}
		if mirror.CAPath != "" {
			var trusted access
			trusted.TLS.CAFile = mirror.CAPath
			registries.Configs[host] = trusted
		}
		content, err := yaml.Marshal(registries)
		return []File{{"/etc/rancher/" + distribution + "/registries.yaml", string(content)}}, err
	}
}

func containerd(mirror Mirror, images []imagename.Name) ([]File, error) {
	host, path, _ := strings.Cut(mirror.Name, "/")
	table := func(endpoint string) string {
		text := fmt.Sprintf("[host.%q]\n  capabilities = [\"pull\", \"resolve\"]\n", endpoint)
		if mirror.CAPath != "" {
			text += fmt.Sprintf("  ca = %q\n", mirror.CAPath)
		}
		return text
	}
	route := table("https://" + host)
	if path != "" {
		route = table("https://"+host+"/v2/"+path) + "  override_path = true\n"
	}
	contents := map[string]string{}
	for _, image := range images {
		contents[image.Registry] = route
	}
	if mirror.CAPath != "" {
		contents[host] += table("https://" + host)
	}
	var files []File
	for _, registry := range slices.Sorted(maps.Keys(contents)) {
		files = append(files, File{"/etc/containerd/certs.d/" + registry + "/hosts.toml", contents[registry]})
	}
	return files, nil
}
