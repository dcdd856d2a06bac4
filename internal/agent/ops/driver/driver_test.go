package driver

import (
	"os"
	"path"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/model/driverimage"
	"github.com/gpuwright/gpuwright/internal/node/host"
	"github.com/gpuwright/gpuwright/internal/node/host/hosttest"
)

// node is a fixture whose driver pods are played by the test.
type node struct {
	*fixture
	host *hosttest.Host
	lock *os.File
}

func newNode(t *testing.T) *node {
	h := hosttest.New(t)
	h.Write("/proc/sys/kernel/osrelease", "6.8.0")
	h.Write(driverimage.FirmwarePath, "\n")
	n := &node{fixture: newFixture(t, h.Root), host: h}
	n.spec.Driver = v1alpha1.NodeDriver{Target: build("580.1"), Change: "first", NoCache: true}
	return n
}

// build names its pod after its version.
func build(version string) *v1alpha1.DriverBuild {
	return &v1alpha1.DriverBuild{DriverChoice: v1alpha1.DriverChoice{Version: version}, Pod: version, Kernel: "6.8.0"}
}

func (n *node) hold(pod, lock string) {
	if n.lock != nil {
		n.must(n.lock.Close())
	}
	name := path.Join(driverimage.GatesDir, pod, lock)
	n.host.Write(name, "")
	file, err := os.Open(n.host.At(name))
	n.must(err)
	n.must(unix.Flock(int(file.Fd()), unix.LOCK_EX))
	n.lock = file
}

func (n *node) podWaits(pod string) { n.hold(pod, "waiting.lock") }

func (n *node) podRuns(pod string) {
	n.t.Helper()
	n.hold(pod, "running.lock")
	n.must(os.Rename(n.host.At(path.Join(driverimage.GatesDir, pod, "go")), n.host.At(path.Join(driverimage.GatesDir, pod, "taken"))))
}

func (n *node) podFails(pod, log string) {
	n.podRuns(pod)
	n.host.Write(path.Join(driverimage.GatesDir, pod, "log"), log)
	n.podWaits(pod)
}

func (n *node) want(reason v1alpha1.Reason, goAhead bool) *v1alpha1.Report {
	n.t.Helper()
	report := n.pass()
	if given := n.root.Exists(path.Join(driverimage.GatesDir, n.spec.Driver.Target.Pod, "go")); !report.BlockedBy(reason) || given != goAhead {
		n.t.Fatalf("got %+v and go-ahead %t, want %s and %t", report.Blocker, given, reason, goAhead)
	}
	return report
}

func TestAFailedBuildBacksOffAndKeepsSayingWhy(t *testing.T) {
	n := newNode(t)
	if pods := n.want(v1alpha1.ReasonWaitingForDriverPod, false).ManagedDriver.Pods; len(pods) != 1 {
		t.Fatalf("the agent asks for the pods %v", pods)
	}
	n.podWaits("580.1")
	n.want(v1alpha1.ReasonDriverBuilding, true)
	for _, pause := range []time.Duration{15, 30, 60, 120, 240, 480, 900, 900} {
		n.podFails("580.1", "Could not resolve Linux kernel version\n")
		n.want(v1alpha1.ReasonKernelHeadersMissing, false)
		if firmware := n.root.Value(driverimage.FirmwarePath); firmware != "" {
			t.Errorf("the firmware path is left at %s", firmware)
		}
		n.now = n.now.Add(pause*time.Second - 1)
		n.want(v1alpha1.ReasonKernelHeadersMissing, false)
		n.now = n.now.Add(1)
		n.want(v1alpha1.ReasonKernelHeadersMissing, true)
	}
	n.podFails("580.1", "")
	n.want(v1alpha1.ReasonDriverBuildFailed, false)
	n.spec.Driver.Change = "corrected"
	n.want(v1alpha1.ReasonDriverBuilding, true)
}

func TestAGoAheadIsGivenOnceAndABuildHasItsLimit(t *testing.T) {
	n := newNode(t)
	n.podWaits("580.1")
	n.want(v1alpha1.ReasonDriverBuilding, true)
	n.podRuns("580.1")
	n.restart()
	n.want(v1alpha1.ReasonDriverBuilding, false)
	n.now = n.now.Add(buildTimeout + 1)
	if report := n.want(v1alpha1.ReasonDriverBuildFailed, false); !strings.Contains(report.Blocker.Evidence, "30 minutes") {
		t.Error(report.Blocker.Evidence)
	}
}

func TestNothingIsBuiltInVain(t *testing.T) {
	for name, test := range map[string]struct {
		spoil func(*node)
		want  v1alpha1.Reason
	}{
		"a pod for the kernel before": {func(n *node) { n.spec.Driver.Target.Kernel = "6.7.0" }, v1alpha1.ReasonWaitingForDriverPod},
		"mode Host":                   {func(n *node) { n.spec.Driver.Mode = v1alpha1.DriverModeHost }, v1alpha1.ReasonDriverNotInstalled},
		"hidden cards":                {func(n *node) { n.spec.GPUs = []v1alpha1.GPURule{{Hidden: true}} }, v1alpha1.ReasonDriverNotInstalled},
		"lockdown":                    {func(n *node) { n.host.Write("/sys/kernel/security/lockdown", "none [integrity]") }, v1alpha1.ReasonUnsignedModulesRefused},
		"a module on the host":        {func(n *node) { n.host.Write("/lib/modules/6.8.0/modules.dep", "updates/nvidia.ko.zst:") }, v1alpha1.ReasonDriverNotLoaded},
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t)
			n.podWaits("580.1")
			test.spoil(n)
			if managed := n.want(test.want, false).ManagedDriver; managed != nil && len(managed.Pods) > 0 {
				t.Errorf("the agent asks for %v", managed.Pods)
			}
		})
	}
}

func TestAHostDriverThatSomebodyUnloadsIsLeftSoForAWhile(t *testing.T) {
	n := newNode(t)
	n.host.Write("/lib/modules/6.8.0/modules.dep", "updates/nvidia.ko:")
	n.host.LoadDriver("570.1")
	if report := n.pass(); report.Driver.Source != v1alpha1.DriverFromHost || report.ManagedDriver != nil {
		t.Fatalf("got %+v", report)
	}
	n.host.Remove("/sys/module/nvidia")
	for _, want := range []string{"left so", "modprobe"} {
		if got := n.want(v1alpha1.ReasonDriverNotLoaded, false).Blocker.Evidence; !strings.Contains(got, want) {
			t.Errorf("want %q in %q", want, got)
		}
		n.now = n.now.Add(unloadGrace)
	}
}

func TestALoadOutlastsTheLossOfEachCopyOfItsRecordInTurn(t *testing.T) {
	n := newNode(t)
	n.podWaits("580.1")
	n.want(v1alpha1.ReasonDriverBuilding, true)
	for _, lose := range []func(name string){
		func(name string) { n.host.Write(name, "{\x00") },
		func(name string) { n.must(n.root.Remove(name)) },
	} {
		for _, name := range []string{stateFile, host.SpareOf(stateFile), stateFile} {
			lose(path.Join(host.StateDir, name))
			if n.restart(); !n.Loaded() {
				t.Fatalf("the load is forgotten with %s", name)
			}
			n.want(v1alpha1.ReasonDriverBuilding, true)
		}
	}
}

// Nodes hold files like this one, so it has to go on being read.
func TestFormatOneKeepsTheDriverAndForgetsTheBoot(t *testing.T) {
	n := newNode(t)
	n.host.Write(path.Join(host.StateDir, stateFile), `{"formatVersion": 1, "data": {"current": {"version": "570.1"}, "bootID": "earlier",
		"load": {"choice": {"version": "570.1"}, "entry": "570.1-6.8.0-0", "stage": "Starting", "since": "2026-01-01T00:00:00Z"}}}`)
	n.restart()
	n.spec.Driver.Fallback = build("570.1")
	report := n.want(v1alpha1.ReasonWaitingForDriverPod, false)
	if managed := report.ManagedDriver; managed.ID != "b515f5a884ab" || !strings.Contains(report.Blocker.Evidence, "570.1") ||
		!report.Maintenance.In(v1alpha1.MaintenancePreparing) || !strings.Contains(report.Warnings[0].Evidence, "the last boot ended") {
		t.Errorf("got %+v, %+v, %+v and %+v", managed, report.Blocker, report.Maintenance, report.Warnings)
	}
}
