package nvidiaconfig

import (
	"encoding/json"
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/validation"
	"pgregory.net/rapid"
	"sigs.k8s.io/yaml"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/model/policy"
)

func TestMain(m *testing.M) {
	// Defaults, which the command line overrides.
	_ = flag.Set("rapid.seed", "8")
	_ = flag.Set("rapid.checks", "300")
	m.Run()
}

// checkPolicies holds policies to those of the API server's rules that a reader could break.
func checkPolicies(policies []v1alpha1.GPUPolicy) error {
	names := map[string]bool{}
	for _, p := range policies {
		if names[p.Name] || len(validation.IsDNS1123Subdomain(p.Name)) > 0 || len(p.Spec.GPUs) > 32 {
			return fmt.Errorf("%q is there twice, is no name, or has too many rules", p.Name)
		}
		names[p.Name] = true
		for _, rule := range p.Spec.GPUs {
			if rule.TimeSlicing != nil && (rule.TimeSlicing.Replicas < 2 || p.Spec.Allocation == v1alpha1.AllocationDRA) ||
				len(rule.MIG) > 1 && (rule.ResourceName != "" || rule.MIGNaming == v1alpha1.MIGSingle) ||
				rule.ResourceName != "" && len(validation.IsQualifiedName(string(rule.ResourceName))) > 0 {
				return fmt.Errorf("%s has the rule %+v", p.Name, rule)
			}
		}
	}
	return policy.NewSet(policies).Invalid(policies)
}

// For any configs and any pair of labels, each card is offered as NVIDIA's plugin would offer it under the strategy mixed.
func TestLabelsChooseWhatNVIDIAWould(t *testing.T) {
	profiles := []string{"", "1g.10gb", "3g.40gb"}
	resourceOf := func(profile string) string {
		if profile == "" {
			return "nvidia.com/gpu"
		}
		return "nvidia.com/mig-" + profile
	}
	rapid.Check(t, func(t *rapid.T) {
		usual := rapid.SampledFrom([]string{"", "a", "B_b"}).Draw(t, "default")
		input := fmt.Sprintf("{mig: {strategy: mixed}, devicePlugin: {config: {name: c, default: %q}}}\n---\nkind: ConfigMap\nmetadata: {name: c}\ndata:\n", usual)
		replicas, renamed := map[[2]string]int32{}, map[string]bool{}
		for _, key := range []string{"a", "B_b", "b.b"} {
			var resources []string
			for _, profile := range profiles {
				if count := rapid.SampledFrom([]int32{0, 2, 5}).Draw(t, "replicas"); count > 0 {
					replicas[[2]string{key, profile}], resources = count, append(resources, fmt.Sprintf("{name: %s, replicas: %d}", resourceOf(profile), count))
				}
			}
			renamed[key] = rapid.Bool().Draw(t, "rename")
			input += fmt.Sprintf("  %s: '{version: v1, sharing: {timeSlicing: {renameByDefault: %t, resources: [%s]}}}'\n", key, renamed[key], strings.Join(resources, ", "))
		}
		layouts := map[string][2]string{"all-1g.10gb": {"1g.10gb", "1g.10gb"}, "all-3g.40gb": {"3g.40gb", "3g.40gb"}, "all-disabled": {}, "": {}}
		input += "---\nmig-configs:\n  custom:\n  - {devices: all, mig-enabled: false}\n"
		var custom [2]string
		for range rapid.IntRange(0, 3).Draw(t, "rules") {
			index, profile := rapid.IntRange(0, 1).Draw(t, "index"), rapid.SampledFrom(profiles[1:]).Draw(t, "profile")
			custom[index] = profile
			input += fmt.Sprintf("  - {devices: [%d], mig-enabled: true, mig-devices: {%s: 2}}\n", index, profile)
		}
		layouts["custom"] = custom

		result, err := Convert([]File{{"f", []byte(input)}})
		if err != nil || result.Count(NotSupported, Unknown) > 0 || checkPolicies(result.Policies) != nil {
			t.Fatalf("%s\n%v, %+v", input, err, result)
		}
		gpuNode := &v1alpha1.GPUNode{}
		for index := range int32(2) {
			gpuNode.Status.GPUs = append(gpuNode.Status.GPUs, v1alpha1.GPU{Index: index})
		}
		for _, key := range []string{"", "a", "B_b", "b.b"} {
			for _, layout := range slices.Sorted(maps.Keys(layouts)) {
				node := &corev1.Node{}
				node.Labels = map[string]string{v1alpha1.LabelDevicePluginConfig: key, v1alpha1.LabelMIGConfig: layout}
				rules, config := policy.NewSet(result.Policies).ResolveFor(node, gpuNode).Spec.GPUs, map[bool]string{true: usual, false: key}[key == ""]
				for index, profile := range layouts[layout] {
					name, count := resourceOf(profile), replicas[[2]string{config, profile}]
					if count > 0 && renamed[config] {
						name += ".shared"
					}
					rule := gpuNode.Status.GPUs[index].RuleOf(rules)
					offer, made := rule.Offer(), rule.MIG[profile] > 0 || rule.MIGLayout == "all-"+profile
					if unit := (v1alpha1.Unit{Slicing: offer.TimeSlicing}); offer.Resource(profile) != name || unit.Replicas() != int(max(count, 1)) || made != (profile != "") {
						t.Fatalf("%s\nwith %v, GPU %d has %+v; want %d of %s", input, node.Labels, index, rule, count, name)
					}
				}
			}
		}
	})
}

// someValues draws a part of the sample, and returns it with its mappings by path.
func someValues(t *rapid.T) (values map[string]any, mappings map[string]map[string]any) {
	sample, err := os.ReadFile("testdata/values.yaml")
	if err != nil || yaml.Unmarshal(sample, &values) != nil {
		t.Fatal("cannot read the sample", err)
	}
	mappings = map[string]map[string]any{}
	var prune func(path string, mapping map[string]any)
	prune = func(path string, mapping map[string]any) {
		mappings[path] = mapping
		for _, key := range slices.Sorted(maps.Keys(mapping)) {
			if rapid.IntRange(0, 4).Draw(t, path+key) == 4 {
				delete(mapping, key)
			} else if below, ok := mapping[key].(map[string]any); ok {
				prune(path+key+".", below)
			}
		}
	}
	prune("", values)
	return values, mappings
}

func TestNothingIsDroppedInSilence(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		values, mappings := someValues(t)
		at := rapid.SampledFrom(slices.Sorted(maps.Keys(mappings))).Draw(t, "where")
		mappings[at]["stranger"] = "hunter2!"
		content, _ := json.Marshal(values)
		result, err := Convert([]File{{"f", content}})
		if err != nil || checkPolicies(result.Policies) != nil {
			t.Fatal(err, result)
		}
		if printed, _ := json.Marshal(result); strings.Contains(string(printed), "hunter2") {
			t.Fatalf("a secret is in %s", printed)
		}
		if result.Count(NotSupported, Unknown) == 0 && !strings.HasSuffix(at, ".data.") {
			t.Fatalf("%sstranger has passed: %+v", at, result.Settings)
		}
		for path, mapping := range mappings {
			for key := range mapping {
				if !slices.ContainsFunc(result.Settings, func(s Setting) bool {
					return strings.HasPrefix(s.Path, path+key) || strings.HasPrefix(path+key, s.Path+".")
				}) {
					t.Fatalf("%s%s is not in %+v", path, key, result.Settings)
				}
			}
		}
	})
}

func TestHowAFileIsSavedMakesNoDifference(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		values, _ := someValues(t)
		values["cdi"] = map[string]any{"enabled": true}
		clean, _ := json.Marshal(values)
		saved := ""
		for _, key := range rapid.Permutation(slices.Sorted(maps.Keys(values))).Draw(t, "order") {
			section, _ := yaml.Marshal(map[string]any{key: values[key]})
			saved += rapid.SampledFrom([]string{"", "# a comment\n", "---\n", "\n---\n---\n"}).Draw(t, "before") + string(section)
		}
		if rapid.Bool().Draw(t, "unquoted") {
			saved = strings.ReplaceAll(saved, `"570.10"`, "570.10")
		}
		if rapid.Bool().Draw(t, "windows") {
			saved = "\ufeff" + strings.ReplaceAll(saved, "\n", "\r\n")
		}
		want, _ := Convert([]File{{"f", clean}})
		if got, err := Convert([]File{{"f", []byte(saved)}}); err != nil || !cmp.Equal(want, got) {
			t.Fatalf("%s\n%v\n%s", saved, err, cmp.Diff(want, got))
		}
	})
}
