package nvidiaconfig

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
)

var (
	profileName  = regexp.MustCompile(`^[1-7]g[.][0-9]{1,4}gb([-+.][a-z]([a-z.]{0,10}[a-z])?)?$`)
	deviceFilter = regexp.MustCompile(`^(?i)0x[0-9a-f]{4}10de$`)
)

// computeSlices is how many a GPU has at most.
const computeSlices = 7

// readLayout returns the rules for one of a mig-parted config's layouts, or nil if that needs no policy or cannot have one.
func readLayout(layout *node) (rules []v1alpha1.GPURule) {
	if layout.kind != list || len(layout.children) == 0 || len(layout.children) > 32 {
		layout.refuse("it has to be a list of 1 to 32 rules")
		return nil
	}
	for _, item := range layout.children {
		// In mig-parted the last rule that matches a card wins, and in a policy the first.
		if rules = slices.Insert(rules, 0, readLayoutRule(item)); rules[0].Match == nil {
			rules = rules[:1]
		}
	}
	usable := true
	layout.each(func(n *node) { usable = usable && n.verdict == nil })
	if !usable {
		layout.refuse("the layout is left out, as a part of it cannot be used")
		return nil
	}
	if isBuiltIn(layout.key, rules) {
		layout.drop("the layout is built in, and fits itself to each card")
		return nil
	}
	return rules
}

// readLayoutRule leaves a verdict only on what it cannot use.
func readLayoutRule(item *node) (rule v1alpha1.GPURule) {
	var match v1alpha1.GPUMatch
	devices, enabled := item.at("devices"), item.at("mig-enabled")
	if devices.isEmpty() || enabled.isEmpty() {
		item.refuse("it needs devices and mig-enabled")
	} else if devices.value() != "all" {
		for _, device := range devices.items() {
			if index, ok := device.number(0, 63); ok && !slices.Contains(match.Indices, index) {
				match.Indices = append(match.Indices, index)
			}
		}
		if len(match.Indices) == 0 {
			devices.refuse("it has to be all, or a list of indices")
		}
	}
	filters := item.at("device-filter")
	for _, filter := range filters.items() {
		if id := strings.ToLower(filter.matching(deviceFilter, "a PCI ID such as 0x20B510DE")); id != "" && !slices.Contains(match.PCIDeviceIDs, id[2:6]) {
			match.PCIDeviceIDs = append(match.PCIDeviceIDs, id[2:6])
		}
	}
	if len(match.PCIDeviceIDs) > 64 || len(match.PCIDeviceIDs) == 0 && !filters.isEmpty() {
		filters.refuse("it has to be 1 to 64 PCI IDs")
	}
	if len(match.Indices)+len(match.PCIDeviceIDs) > 0 {
		rule.Match = &match
	}

	switch counts := readCounts(item.at("mig-devices")); {
	case !enabled.on(false):
		rule.MIGLayout = v1alpha1.MIGLayoutDisabled
	case len(counts) == 0:
		rule.MIGLayout = v1alpha1.MIGLayoutEnabled
	default:
		rule.MIG = counts
	}
	for _, other := range item.entries() {
		if !other.known {
			other.judge(Unknown, "mig-parted has no such key")
		}
	}
	return rule
}

func readCounts(devices *node) map[string]int32 {
	counts, taken := map[string]int32{}, 0
	if !devices.isEmpty() && devices.kind != mapping {
		devices.refuse("it has to give a count for each profile")
	}
	for _, device := range devices.entries() {
		if !profileName.MatchString(device.key) {
			device.refuse("it has to be a profile such as 1g.10gb; gpuwright makes one compute instance in each GPU instance")
		} else if count, _ := device.number(0, computeSlices); count > 0 {
			counts[device.key], taken = count, taken+int(count)*int(device.key[0]-'0')
		}
	}
	if taken > computeSlices {
		devices.refuse("these devices take more than a GPU's 7 compute slices")
	}
	return counts
}

// fullCounts are the numbers of devices that fill one model or another, by a profile's compute slices.
var fullCounts = map[byte][]int32{'1': {4, 7}, '2': {2, 3}, '3': {2}, '4': {1}, '7': {1}}

// isBuiltIn is false of a layout that has one of NVIDIA's names and another meaning.
func isBuiltIn(name string, rules []v1alpha1.GPURule) bool {
	return v1alpha1.IsBuiltInMIGConfig(name) && !slices.ContainsFunc(rules, func(rule v1alpha1.GPURule) bool {
		profiles := slices.Sorted(maps.Keys(rule.MIG))
		switch {
		case rule.Match != nil && len(rule.Match.Indices) > 0:
			return true
		case len(profiles) == 0:
			return rule.MIGLayout != name
		case name == v1alpha1.MIGLayoutBalanced:
			var shape []int32
			for _, profile := range profiles {
				shape = append(shape, int32(profile[0]-'0'), rule.MIG[profile])
			}
			return !slices.Equal(shape, []int32{1, 2, 2, 1, 3, 1}) && !slices.Equal(shape, []int32{1, 2, 2, 1})
		}
		profile := profiles[0]
		return len(profiles) > 1 || "all-"+v1alpha1.ProfileInName(profile) != name ||
			strings.HasSuffix(profile, "gb") && !slices.Contains(fullCounts[profile[0]], rule.MIG[profile])
	})
}
