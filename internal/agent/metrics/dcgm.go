package metrics

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/agent/monitor"
	"github.com/gpuwright/gpuwright/internal/node/cri"
	"github.com/gpuwright/gpuwright/internal/node/probe"
)

const oldDriverLabel, newDriverLabel = "DCGM_FI_DRIVER_VERSION", "DCGM_FI_SYSTEM_DRIVER_VERSION"

var (
	// cardLabels are dcgm-exporter's. Its host label has had two spellings, and dashboards use either.
	cardLabels     = []string{"gpu", "UUID", "pci_bus_id", "device", "modelName", "Hostname", "hostname"}
	instanceLabels = []string{"GPU_I_ID", "GPU_I_PROFILE"}
	// computeSlices begins the profile of a MIG device that is part of its GPU instance.
	computeSlices = regexp.MustCompile(`^[0-9]+c\.`)
)

// dcgm serves a card's series. What its GPU instances have is not served for the card too, so that no sum counts it twice.
func (c *scrape) dcgm(gpu *v1alpha1.GPU) {
	// As in dcgm-exporter, the device is named after the index and not the minor, and the domain has eight digits.
	busID := strings.Repeat("0", max(len("00000000:00:00.0")-len(gpu.PCIAddress), 0)) + strings.ToUpper(gpu.PCIAddress)
	names, labels := slices.Clone(cardLabels), []string{fmt.Sprint(gpu.Index), gpu.UUID, busID, fmt.Sprint("nvidia", gpu.Index), gpu.Product, c.Node, c.Node}
	driver := cmp.Or(c.Report.Driver, &v1alpha1.Driver{}).Version
	if c.Names != NewNames {
		names, labels = append(names, oldDriverLabel), append(labels, driver)
	}
	if c.Names != OldNames {
		names, labels = append(names, newDriverLabel), append(labels, driver)
	}

	latest := c.Of(gpu.PCIAddress)
	values := valuesOf(gpu, latest)
	for _, instance := range cmp.Or(latest.Reading, &probe.Reading{}).Instances {
		at := slices.IndexFunc(gpu.MIGDevices, func(device v1alpha1.MIGDevice) bool { return slices.Contains(instance.UUIDs, device.UUID) })
		if at < 0 {
			continue // the layout is changing
		}
		profile := computeSlices.ReplaceAllString(gpu.MIGDevices[at].Profile, "")
		c.addFields(instance.Values, instance.UUIDs, slices.Concat(names, instanceLabels), slices.Concat(labels, []string{fmt.Sprint(instance.ID), profile}))
		for field := range instance.Values {
			delete(values, field)
		}
	}
	c.addFields(values, []string{gpu.UUID}, names, labels)
}

func valuesOf(gpu *v1alpha1.GPU, latest monitor.Latest) map[probe.Field]float64 {
	values := map[probe.Field]float64{}
	if latest.Reading != nil {
		if maps.Copy(values, latest.Values); latest.NVLinkBytesPerSecond != nil {
			values[nvlinkBytesPerSecond] = *latest.NVLinkBytesPerSecond
		}
		if latest.PowerLimitMilliwatts > 0 {
			values[powerLimitMilliwatts] = float64(latest.PowerLimitMilliwatts)
		}
	}
	if xid := cmp.Or(latest.XID, cmp.Or(gpu.Fault, &v1alpha1.Fault{}).XID); xid != 0 || values[probe.RaisesXIDs] != 0 {
		values[lastXID] = float64(xid)
	}
	return values
}

// addFields names the container that has these devices, if there is only one. A series for each of several would count the values more than once.
func (c *scrape) addFields(values map[probe.Field]float64, uuids, names, labels []string) {
	var holders []cri.Container
	for _, uuid := range uuids {
		holders = append(holders, c.Usage.Holders[uuid]...)
	}
	if holders = slices.Compact(holders); len(holders) != 1 {
		holders = []cri.Container{{}}
	}
	for i := range dcgmFields {
		f := &dcgmFields[i]
		raw, known := values[f.field]
		if !known {
			continue
		}
		for _, as := range f.spellings(c.Names) {
			value := raw / as.divisor
			if as.divisor == mib {
				value = math.Floor(value)
			}
			c.addFor(holders[0], series{"DCGM_FI_" + as.name, f.help + " (" + as.unit + ").", names}, f.kind, value, labels...)
		}
	}
}
