package nvidiaconfig

import (
	"cmp"
	"regexp"
	"strings"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
)

// pluginConfig is what counts of a device-plugin config.
type pluginConfig struct {
	naming v1alpha1.MIGNaming
	// sliced is by resource name.
	sliced map[string]slicing
}

type slicing struct {
	v1alpha1.TimeSlicing
	rename bool
	from   *node
}

// share gives a rule the slices that the config has for a resource.
func (p *pluginConfig) share(rule v1alpha1.GPURule, resource string) v1alpha1.GPURule {
	if found, ok := p.sliced[resource]; ok {
		if rule.TimeSlicing = &found.TimeSlicing; found.rename {
			rule.ResourceName = v1alpha1.ResourceName(resource + ".shared")
		}
	}
	return rule
}

// wholeRules are for a node with no MIG.
func (p *pluginConfig) wholeRules() []v1alpha1.GPURule {
	return []v1alpha1.GPURule{p.share(v1alpha1.GPURule{}, v1alpha1.ResourceGPU)}
}

const (
	ignoredByNVIDIA = "NVIDIA's plugin ignores it too; a policy's rules can treat each card on its own (docs/sharing.md)"
	pluginFlags     = `failOnInitError mpsRoot nvidiaDriverRoot nvidiaDevRoot useNodeFeatureAPI deviceDiscoveryStrategy plugin.deviceListStrategy plugin.deviceIDStrategy
		plugin.passDeviceSpecs plugin.cdiAnnotationPrefix plugin.nvidiaCTKPath plugin.containerDriverRoot
		gfd.oneshot gfd.noTimestamp gfd.sleepInterval gfd.outputFile gfd.machineTypeFile`
)

var (
	formatVersion    = regexp.MustCompile(`^v1$`)
	allocationPolicy = regexp.MustCompile(`^(distributed|packed)$`)
	sharedResource   = regexp.MustCompile(`^(nvidia[.]com/)?(gpu|mig-[1-7]g[.][0-9]{1,4}gb([-.][a-z]([a-z.]{0,10}[a-z])?)?)$`)
)

func readVersion(config *node) {
	config.at("version").matching(formatVersion, "v1")
	config.at("version").drop("it is the version of NVIDIA's format")
}

func (c *conversion) readPluginConfig(config *node) *pluginConfig {
	readVersion(config)
	flags, timeSlicing := config.at("flags"), config.at("sharing.timeSlicing")
	if c.naming != "" {
		flags.at("migStrategy").drop(otherStrategyWins)
	}
	found := &pluginConfig{naming: c.naming, sliced: map[string]slicing{}}
	if found.naming == "" {
		found.naming = cmp.Or(namingOf(flags.at("migStrategy")), v1alpha1.MIGSingle)
	}
	flags.refuseIfOn("gdsEnabled mofedEnabled gdrcopyEnabled", noGPUDirect)
	flags.dropAll(pluginFlags, foundByItself)
	config.refuseIfOn("imex.channelIDs imex.required", noIMEX)
	config.dropAll("resources", ignoredByNVIDIA)
	if mps := config.at("sharing.mps"); !mps.at("resources").isEmpty() {
		mps.refuse(noMPS)
		timeSlicing.drop("NVIDIA's plugin ignores it beside mps")
		timeSlicing = nil
	} else {
		mps.drop(isOff)
	}

	rename, single, placement := timeSlicing.at("renameByDefault"), timeSlicing.at("failRequestsGreaterThanOne"), flags.at("plugin.sharedDevicesAllocationPolicy")
	common := slicing{rename: rename.on(false), TimeSlicing: v1alpha1.TimeSlicing{FailRequestsGreaterThanOne: single.on(false)}}
	if placement.matching(allocationPolicy, "distributed or packed") == "packed" {
		common.Placement = v1alpha1.SlicesPacked
	}
	for _, resource := range timeSlicing.at("resources").items() {
		c.readSlices(found, resource, common)
	}
	if len(found.sliced) > 0 {
		rename.carry("resourceName")
		single.carry("timeSlicing.failRequestsGreaterThanOne")
		placement.carry("timeSlicing.placement")
	}
	for _, setting := range []*node{rename, single, placement} {
		setting.drop("nothing is sliced")
	}
	return found
}

func (c *conversion) readSlices(config *pluginConfig, resource *node, found slicing) {
	resource.dropAll("rename devices", ignoredByNVIDIA)
	named, count := resource.at("name"), resource.at("replicas")
	name := "nvidia.com/" + strings.TrimPrefix(named.matching(sharedResource, "nvidia.com/gpu or nvidia.com/mig-<profile>"), "nvidia.com/")
	found.Replicas, _ = count.number(1, 256)
	found.from = count
	_, twice := config.sliced[name]
	switch {
	case named.isEmpty() || count.isEmpty():
		resource.refuse("it needs a name and replicas")
	case name == "nvidia.com/" || found.Replicas == 0:
		resource.dropAll("name replicas", "the rest of its entry cannot be used")
	case found.Replicas == 1:
		resource.dropAll("name replicas", "one replica is the whole device")
	case twice:
		resource.refuse("an earlier entry is for the same resource")
	case c.base.Allocation == v1alpha1.AllocationDRA:
		resource.dropAll("name replicas", "NVIDIA's DRA stack runs no device plugin")
	case name != v1alpha1.ResourceGPU && config.naming != v1alpha1.MIGMixed:
		resource.dropAll("name replicas", "there is no such resource unless the MIG strategy is mixed")
	default:
		config.sliced[name] = found
		detail := "timeSlicing"
		if name != v1alpha1.ResourceGPU {
			detail += ", but not in the layout all-balanced"
		}
		named.carry("%s", detail)
		count.carry("%s", detail)
	}
}
