package monitor

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/gpuwright/gpuwright/internal/node/probe"
)

func TestNVLinkTrafficIsARateBetweenTwoReadings(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var readings Readings
		var rates []*float64
		for _, kib := range []float64{1000, 6000, 6000, 10} {
			<-time.After(5 * time.Second)
			readings.keep(probe.Notice{PCIAddress: "a", Reading: &probe.Reading{Values: map[probe.Field]float64{probe.NVLinkKiB: kib}}})
			rates = append(rates, readings.Of("a").NVLinkBytesPerSecond)
		}
		if diff := cmp.Diff([]*float64{nil, new(1024000.0), new(0.0), nil}, rates); diff != "" {
			t.Error(diff)
		}
	})
}
