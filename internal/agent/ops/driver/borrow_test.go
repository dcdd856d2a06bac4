package driver

import (
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/model/driverimage"
)

func TestNVIDIAsDriverPodIsAwaitedUsedAndClearedAway(t *testing.T) {
	n := newNode(t)
	n.podWaits("580.1")
	n.spec.Handover.DriverPod = true
	if report := n.want(v1alpha1.ReasonWaitingForNVIDIADriver, false); report.ManagedDriver != nil {
		t.Errorf("the agent asks for %+v", report.ManagedDriver)
	}

	n.host.LoadDriver("570.1")
	n.host.Write(driverimage.FirmwarePath, podFirmware)
	n.host.Write(driverimage.LockFile, "7\n")
	n.host.Mkdir(driverimage.Root)
	n.host.Link(n.host.At(driverimage.Root), "/proc/7/root")
	lock, err := os.Open(n.host.At(driverimage.LockFile))
	n.must(err)
	n.must(unix.Flock(int(lock.Fd()), unix.LOCK_EX))
	if report := n.pass(); report.Blocker != nil || report.Driver.Source != v1alpha1.DriverFromNVIDIA || n.survey().DriverPlace.Root != driverimage.Root {
		t.Errorf("with their pod up the report is %+v, of %+v", report, report.Driver)
	}

	// Their script unloads the modules, and leaves the firmware path, which would keep a cached driver from loading.
	n.must(lock.Close())
	n.host.Remove("/sys/module")
	n.spec.Handover.DriverPod, n.spec.Driver.Target = false, nil
	if report := n.pass(); !report.BlockedBy(v1alpha1.ReasonWaitingForDriverPod) || n.root.Value(driverimage.FirmwarePath) != "" {
		t.Errorf("got %+v, and the firmware path %q", report.Blocker, n.root.Value(driverimage.FirmwarePath))
	}
}
