package nvidiaconfig

import (
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
)

// documents sorts the input by what it is.
type documents struct {
	parser
	// operator is all Helm values and ClusterPolicies, merged. They have nearly one shape.
	operator *node
	// helm is true if there are values among them, for which the chart has defaults.
	helm    bool
	drivers []object
	// configMaps are by name. A bare config is in the one with no name, under the name of its file.
	configMaps map[string][]*node
	// trees is everything that has to be accounted for, but for operator.
	trees []*node
}

// object is a named spec.
type object struct {
	name string
	spec *node
}

// valuesIn says where the objects of Flux, k3s and Argo CD keep Helm values, as a mapping or as text.
var valuesIn = map[string][]string{
	"HelmRelease":     {"spec.values"},
	"HelmChart":       {"spec.valuesContent"},
	"HelmChartConfig": {"spec.valuesContent"},
	"Application":     {"spec.source.helm.values", "spec.source.helm.valuesObject"},
}

// valuesElsewhere are their ways to give values that are not followed.
const valuesElsewhere = "spec.valuesFrom spec.set spec.valuesSecrets spec.sources spec.source.helm.valueFiles spec.source.helm.parameters"

func (d *documents) addFile(name string, content []byte) error {
	found, err := d.parse(name, "", content)
	for i := 0; err == nil && i < len(found); i++ {
		err = d.add(found[i])
	}
	return err
}

func (d *documents) add(document *node) error {
	switch {
	case document.kind != mapping:
		return errors.New("it holds something other than keys and values: give NVIDIA's Helm values, objects or configs")
	case document.at("kind").value() != "":
		return d.addObject(document)
	case isMIGConfig(document), isPluginConfig(document):
		document.key = strings.TrimSuffix(filepath.Base(document.source), filepath.Ext(document.source))
		d.configMaps[""], d.trees = append(d.configMaps[""], document), append(d.trees, document)
	default:
		d.addValues(document)
	}
	return nil
}

func (d *documents) addValues(values *node) {
	// In an umbrella chart they are under the subchart's name.
	if nested := values.child("gpu-operator"); nested != nil && nested.kind == mapping {
		values.children = slices.DeleteFunc(values.children, func(child *node) bool { return child == nested })
		for _, other := range values.children {
			other.drop("it is not among the values of the subchart gpu-operator")
		}
		nested.child("enabled").drop(aboutTheChart)
		d.trees, values = append(d.trees, values.children...), nested
	}
	d.helm = true
	d.addOperator(values)
}

func (d *documents) addOperator(settings *node) {
	if d.operator == nil {
		d.operator = &node{kind: mapping}
	}
	if settings != nil && settings.kind != mapping {
		d.trees = append(d.trees, settings)
	} else if settings != nil {
		d.merge(d.operator, settings)
	}
}

func (d *documents) addObject(document *node) error {
	kind, name := document.at("kind").value(), document.at("metadata.name").value()
	if items := document.at("items"); strings.HasSuffix(kind, "List") && items != nil {
		for _, item := range items.items() {
			if err := d.addObject(item); err != nil {
				return err
			}
		}
		return nil
	}
	source, prefix := strings.TrimSpace(fmt.Sprintf("%s: %s %s", document.source, kind, name)), document.path
	document.each(func(n *node) {
		n.source, n.path = source, strings.TrimPrefix(n.path[min(len(prefix), len(n.path)):], ".")
	})

	body := document.at("spec")
	switch nvidias := strings.HasPrefix(document.at("apiVersion").value(), "nvidia.com/"); {
	case nvidias && (kind == "ClusterPolicy" || kind == "GPUCluster"):
		d.addOperator(body)
	case nvidias && kind == "NVIDIADriver":
		d.drivers, d.trees = append(d.drivers, object{name, body}), append(d.trees, body)
	case kind == "ConfigMap":
		body = document.at("data")
		d.trees = append(d.trees, body)
		d.addConfigMap(name, body)
	case valuesIn[kind] != nil:
		return d.addRelease(document, kind)
	default:
		d.trees = append(d.trees, &node{source: source, path: "kind", verdict: &verdict{Unknown, "such an object holds none of NVIDIA's settings; leave it out"}})
		return nil
	}
	for _, other := range document.children {
		if other != body && !slices.Contains([]string{"apiVersion", "kind", "metadata", "status", "immutable"}, other.key) {
			d.trees = append(d.trees, other)
		}
	}
	return nil
}

func (d *documents) addRelease(release *node, kind string) error {
	d.addValues(&node{kind: mapping})
	for _, path := range valuesIn[kind] {
		values := release.at(path)
		found := []*node{values}
		if values.isEmpty() {
			continue
		}
		if values.kind == scalar {
			var err error
			if found, err = d.parse(values.source, values.path, []byte(values.text)); err != nil {
				return fmt.Errorf("%s: %w", path, err)
			}
		}
		for _, values := range found {
			d.addValues(values)
		}
	}
	for path := range strings.FieldsSeq(valuesElsewhere) {
		if more := release.at(path); !more.isEmpty() {
			more.refuse("these values are not read: give the output of `helm get values` instead")
			d.trees = append(d.trees, more)
		}
	}
	return nil
}

// addConfigMap opens the entries that hold a config.
func (d *documents) addConfigMap(name string, data *node) {
	name = cmp.Or(name, "unnamed")
	for _, entry := range data.entries() {
		if entry.kind == scalar && !strings.HasSuffix(entry.key, ".conf") && (strings.Contains(entry.text, "version") || strings.Contains(entry.text, "sharing")) {
			if found, err := d.parse(entry.source, entry.path, []byte(entry.text)); err != nil {
				entry.refuse(err.Error())
			} else if len(found) == 1 && (isMIGConfig(found[0]) || isPluginConfig(found[0])) {
				entry.kind, entry.text, entry.children = mapping, "", found[0].children
			}
		}
		entry.known = entry.kind == mapping
		d.configMaps[name] = append(d.configMaps[name], entry)
	}
}

func isMIGConfig(n *node) bool { return n.child("mig-configs") != nil }

func isPluginConfig(n *node) bool {
	return !isMIGConfig(n) && (n.child("version").value() == "v1" || n.child("sharing") != nil || n.child("flags") != nil)
}
