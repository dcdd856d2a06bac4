package dra

import (
	"context"
	"fmt"
	"strings"
	"testing"

	resourcev1 "k8s.io/api/resource/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/dynamic-resource-allocation/kubeletplugin"
	cdi "tags.cncf.io/container-device-interface/specs-go"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/node/host"
	"github.com/gpuwright/gpuwright/internal/node/host/hosttest"
	"github.com/gpuwright/gpuwright/internal/node/inject"
)

// open starts a driver whose device gpu-0 is the GPU with this UUID.
func open(t *testing.T, h *hosttest.Host, uuid string) *Driver {
	d, err := Open(Config{
		Root: h.Root, NodeName: "node", Changed: func() {}, Grant: func(string, []string) error { return nil },
		AwaitCDIDevice: func(context.Context, string) error { return nil },
		Describe: func(context.Context, []string) (*inject.Description, error) {
			return &inject.Description{Method: v1alpha1.InjectionCDI, GPUs: map[string]cdi.ContainerEdits{"GPU-a": {}, "GPU-b": {}}}, nil
		},
	})
	if err != nil {
		t.Fatal(err)
	}
	if err := d.Set(Offer{Active: true, Devices: []Device{{Device: resourcev1.Device{Name: "gpu-0"}, UUID: uuid, Healthy: true}}}); err != nil {
		t.Fatal(err)
	}
	return d
}

func wantPrepared(t *testing.T, d *Driver, name string, admin bool, want string) {
	t.Helper()
	asked := &resourcev1.ResourceClaim{ObjectMeta: metav1.ObjectMeta{Namespace: "team", Name: name, UID: types.UID(name)}}
	asked.Status.Allocation = &resourcev1.AllocationResult{Devices: resourcev1.DeviceAllocationResult{Results: []resourcev1.DeviceRequestAllocationResult{
		{Driver: "example.com", Pool: "node", Device: "nic"}, {Driver: v1alpha1.DRADriver, Pool: "node", Device: "gpu-0", AdminAccess: &admin},
	}}}
	if devices, err := d.prepare(t.Context(), asked); !strings.Contains(fmt.Sprint(devices, err), want) {
		t.Errorf("claim %s gets %v (%v), want %s", name, devices, err, want)
	}
}

func TestAGPUHasOneClaimUntilThatIsUnprepared(t *testing.T) {
	h := hosttest.New(t)
	wantPrepared(t, open(t, h, "GPU-a"), "first", false, "gpuwright.io/gpu=GPU-a")
	d := open(t, h, "GPU-a")
	wantPrepared(t, d, "second", false, "still held by claim team/first")
	wantPrepared(t, d, "monitor", true, "gpuwright.io/gpu=GPU-a")
	results, err := d.UnprepareResourceClaims(t.Context(), []kubeletplugin.NamespacedObject{{UID: "first"}, {UID: "unknown"}})
	if err != nil || len(results) != 2 || results["first"] != nil || results["unknown"] != nil {
		t.Fatal(results, err)
	}
	wantPrepared(t, d, "second", false, "gpuwright.io/gpu=GPU-a")
}

// The kubelet cannot delete a pod without the driver, even if its claim was refused.
func TestTheDriverStaysOnANodeThatHasHadDRA(t *testing.T) {
	h := hosttest.New(t)
	open(t, h, "GPU-a")
	h.Write(host.StateDir+"/"+stateFile, "damaged")
	h.Boot("second")
	d, err := Open(Config{Root: h.Root})
	if err != nil {
		t.Fatal(err)
	}
	if err := d.Set(Offer{KubeletDir: "/var/lib/kubelet"}); err != nil {
		t.Fatal(err)
	}
	if _, needed, _ := d.snapshot(); !needed {
		t.Error("the driver does not run")
	}
}

func TestNothingIsPublishedUntilTheUseOfDRAIsOnRecord(t *testing.T) {
	h := hosttest.New(t)
	d, err := Open(Config{Root: h.Root})
	if err != nil {
		t.Fatal(err)
	}
	published := func() (int, error) {
		err := d.Set(Offer{Active: true, Devices: []Device{{Healthy: true}}})
		offer, _, _ := d.snapshot()
		return len(healthy(offer)), err
	}
	h.Write(host.StateDir, "a file, in which none can be made")
	if got, err := published(); got != 0 || err == nil {
		t.Errorf("with no record: %d devices, and the error %v", got, err)
	}
	h.Remove(host.StateDir)
	if got, err := published(); got != 1 || err != nil {
		t.Errorf("once it can be written: %d devices, and the error %v", got, err)
	}
}

// Released state must open in every later release, so this text never changes.
func TestStateFormat1(t *testing.T) {
	h := hosttest.New(t)
	h.Write(host.StateDir+"/claims.json", `{"formatVersion": 1, "data": {"used": true, "bootID": "first",
		"prepared": {"old": {"name": "team/old", "pod": "team/pod", "uuids": {"gpu-0": "GPU-a"}, "owned": ["GPU-a"]}}}}`)
	d := open(t, h, "GPU-b")
	if held := d.Holdings(); len(held) != 1 || held[0].ID != "GPU-a" || held[0].Pod != "team/pod" {
		t.Errorf("the holdings are %v", held)
	}
	wantPrepared(t, d, "old", false, "=GPU-a")
	h.Boot("second")
	if d = open(t, h, "GPU-b"); len(d.Holdings()) > 0 {
		t.Error("a claim holds a GPU after a reboot")
	}
}
