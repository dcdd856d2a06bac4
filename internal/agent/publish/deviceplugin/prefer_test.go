package deviceplugin

import (
	"strings"
	"testing"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/model/topology"
)

func TestSlicesComeFromDifferentDevicesAndCards(t *testing.T) {
	for _, test := range []struct {
		placement                 v1alpha1.SlicePlacement
		available, required, want string
	}{
		{v1alpha1.SlicesSpread, "a::2 b::0 b::1 c::0", "", "b::0"},
		{v1alpha1.SlicesPacked, "a::0 a::1 b::2 c::0 c::1", "", "b::2"},
		{v1alpha1.SlicesPacked, "a::2 b::2 c::0 c::1", "", "a::2 c::0"}, // a and b are on one card
		{v1alpha1.SlicesSpread, "a::0 a::1 b::0", "a::1", "a::1 b::0 a::0"},
	} {
		var devices []Device
		for _, place := range []topology.GPU{{ID: "a", PCIAddress: "1"}, {ID: "b", PCIAddress: "1"}, {ID: "c", PCIAddress: "2"}} {
			devices = append(devices, Device{Place: place, Unit: v1alpha1.Unit{UUID: place.ID, Slicing: &v1alpha1.TimeSlicing{Replicas: 3, Placement: test.placement}}})
		}
		got := prefer(devices, strings.Fields(test.available), strings.Fields(test.required), len(strings.Fields(test.want)))
		if strings.Join(got, " ") != test.want {
			t.Errorf("%+v gives %v", test, got)
		}
	}
}
