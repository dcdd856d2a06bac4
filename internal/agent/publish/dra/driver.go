// Package dra offers GPUs through Dynamic Resource Allocation, under the names of NVIDIA's driver.
package dra

import (
	"context"
	"errors"
	"log/slog"
	"reflect"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/dynamic-resource-allocation/kubeletplugin"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/node/host"
	"github.com/gpuwright/gpuwright/internal/node/inject"
)

// healthPeriod is within the 30 s for which the kubelet believes a report.
const healthPeriod = 20 * time.Second

// Config is what the driver works with.
type Config struct {
	Root     host.Root
	Cluster  *rest.Config
	NodeName string
	Describe inject.Describer
	// AwaitCDIDevice returns once the runtime can give a container the device of this name.
	AwaitCDIDevice func(ctx context.Context, name string) error
	// SetTimeSlice takes a card's UUID, and nvidia-smi's number for an interval.
	SetTimeSlice func(ctx context.Context, uuid string, interval int) error
	// Grant has the last word on each new claim.
	Grant func(resource string, ids []string) error
	// Changed is called when Published has changed, or a claim has gone.
	Changed func()
}

// Offer is what the agent wants published. With no KubeletDir the driver stops, and leaves the slices to the kubelet, as they may be another plugin's.
type Offer struct {
	// Active is false on a node that does not use DRA. If it ever has, the driver still runs, and publishes nothing:
	// the kubelet cannot finish deleting a pod without it, even for a claim that it never prepared.
	Active     bool
	KubeletDir string
	NodeUID    types.UID
	Devices    []Device
}

// Driver is safe for concurrent use.
type Driver struct {
	Config

	mu    sync.Mutex
	offer Offer
	// changed is closed, and replaced, when the offer changes.
	changed chan struct{}
	claims  claims
	// published names the devices in the ResourceSlices, which are of so many units.
	published      []string
	publishedUnits int
	// failure is the latest that the library has met in the background.
	failure error
}

// Open reads the claims that an earlier agent prepared. With host.ErrDamagedState it also returns a driver that works.
func Open(config Config) (*Driver, error) {
	d := &Driver{Config: config, changed: make(chan struct{})}
	var err error
	d.claims, err = loadClaims(config.Root)
	return d, err
}

// Set replaces the offer. It publishes no device until the use of DRA has been recorded on the host, and returns why that has failed.
func (d *Driver) Set(offer Offer) (err error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if offer.Active && !d.claims.Used {
		if err = d.edit(func(map[types.UID]claim) {}); err != nil {
			offer.Devices = nil
		}
	}
	if !reflect.DeepEqual(offer, d.offer) {
		d.offer = offer
		close(d.changed)
		d.changed = make(chan struct{})
	}
	return err
}

func (d *Driver) snapshot() (offer Offer, needed bool, changed <-chan struct{}) {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.offer, d.offer.KubeletDir != "" && (d.offer.Active || d.claims.Used), d.changed
}

// Published counts the devices that the scheduler can give out. The partitions of a card count as one.
func (d *Driver) Published() int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.publishedUnits
}

// UpToDate reports whether the ResourceSlices hold the latest offer.
func (d *Driver) UpToDate() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.Equal(d.published, names(forAPI(healthy(d.offer))))
}

func (d *Driver) setPublished(published []Device) {
	devices, units := names(forAPI(published)), map[string]bool{}
	for i := range published {
		uuid, _ := v1alpha1.ParseDeviceID(published[i].UUID)
		units[uuid] = true
	}
	d.mu.Lock()
	before := d.published
	d.published, d.publishedUnits, d.failure = devices, len(units), nil
	d.mu.Unlock()
	if !slices.Equal(before, devices) {
		d.Changed()
	}
}

// HandleError implements kubeletplugin.DRAPlugin.
func (d *Driver) HandleError(_ context.Context, err error, doing string) {
	if !errors.Is(err, context.Canceled) {
		slog.Warn("DRA has met an error", "doing", doing, "err", err)
		d.mu.Lock()
		defer d.mu.Unlock()
		d.failure = err
	}
}

// WatchHealthStatus implements kubeletplugin.DRAPlugin.
func (d *Driver) WatchHealthStatus(ctx context.Context, reports chan<- kubeletplugin.DeviceHealthReport) error {
	for {
		offer, _, changed := d.snapshot()
		var report kubeletplugin.DeviceHealthReport
		for _, device := range offer.Devices {
			health := kubeletplugin.DeviceHealth{PoolName: d.NodeName, DeviceName: device.Name, Health: kubeletplugin.HealthStatusHealthy, LastUpdated: time.Now()}
			if device.Fault != "" {
				health.Health, health.Message = kubeletplugin.HealthStatusUnhealthy, device.Fault
			}
			report.Devices = append(report.Devices, health)
		}
		select {
		case <-ctx.Done():
			return nil
		case reports <- report:
		}
		select {
		case <-ctx.Done():
		case <-changed:
		case <-time.After(healthPeriod):
		}
	}
}
