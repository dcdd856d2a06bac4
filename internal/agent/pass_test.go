package agent

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/model/acceptance"
	"github.com/gpuwright/gpuwright/internal/model/mig"
	"github.com/gpuwright/gpuwright/internal/node/host"
	"github.com/gpuwright/gpuwright/internal/node/host/hosttest"
	"github.com/gpuwright/gpuwright/internal/node/inventory"
	"github.com/gpuwright/gpuwright/internal/node/kubelet"
	"github.com/gpuwright/gpuwright/internal/node/probe"
)

// fixture is a host whose cards are at 0000:0N:00.0 and have the UUID GPU-N, with a prober that answers for them.
type fixture struct {
	*hosttest.Host
	t     *testing.T
	agent *Agent

	driverErr                 error
	inUse, badCUDA, badMemory string
	stressed                  chan []probe.TestedCard
	endStress                 chan struct{}

	mu    sync.Mutex
	asked []string
}

func address(n int) string { return fmt.Sprintf("0000:%02d:00.0", n) }

func newFixture(t *testing.T, cards ...int) *fixture {
	f := &fixture{Host: hosttest.New(t), t: t, stressed: make(chan []probe.TestedCard, 8), endStress: make(chan struct{})}
	for _, n := range cards {
		f.plug(n)
	}
	f.LoadDriver("580.1")
	f.restart()
	f.setNode("uid")
	return f
}

func (f *fixture) plug(n int) {
	f.AddGPU(address(n))
	f.Write("/proc/driver/nvidia/gpus/"+address(n)+"/information", fmt.Sprintf("Device Minor: %d\n", n))
}

func (f *fixture) unplug(n int) { f.Remove("/sys/bus/pci/devices/" + address(n)) }

// restart starts an agent that has not heard from the API server.
func (f *fixture) restart() {
	var err error
	if f.agent, err = New(Config{Root: f.Root, Prober: f}, &Link{}); err != nil {
		f.t.Fatal(err)
	}
}

func (f *fixture) setNode(uid types.UID, rules ...v1alpha1.GPURule) {
	f.store(uid, v1alpha1.GPUNodeSpec{GPUs: rules})
}

func (f *fixture) note(question string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.asked = append(f.asked, question)
}

func (f *fixture) UseDriverIn(probe.Place) {}

func (f *fixture) Reset(_ context.Context, pciAddress, _ string) error {
	f.note("reset " + pciAddress)
	return nil
}

func (f *fixture) Split(context.Context, string, probe.Split) error { return errors.ErrUnsupported }

func (f *fixture) LimitPower(context.Context, string, uint32) error { return errors.ErrUnsupported }

// Stress finds the card with badMemory corrupt, once the test lets it end.
func (f *fixture) Stress(ctx context.Context, cards []probe.TestedCard, _ time.Duration, _ func(string)) (run acceptance.Run) {
	f.stressed <- cards
	select {
	case <-f.endStress:
	case <-ctx.Done():
	}
	for _, card := range cards {
		run.Samples = append(run.Samples, acceptance.Sample{Index: card.Index, WrongWords: map[bool]uint64{true: 1}[card.UUID == f.badMemory]})
	}
	return run
}

func (f *fixture) EndPersistence(context.Context, string) error { return nil }

func (f *fixture) NoteHang(string) {}

func (f *fixture) Watch(ctx context.Context, _ []string, _ time.Duration, _ func(probe.Notice)) error {
	<-ctx.Done()
	return ctx.Err()
}

func (f *fixture) Driver(context.Context) (*probe.Driver, error) {
	if f.driverErr != nil {
		return nil, f.driverErr
	}
	return &probe.Driver{Version: f.LoadedDriver()}, nil
}

func (f *fixture) GPU(_ context.Context, pciAddress string) (*probe.GPU, error) {
	minor, err := f.DeviceMinor(pciAddress)
	uuid := fmt.Sprint("GPU-", pciAddress[6:7])
	f.note("open " + uuid)
	return &probe.GPU{GPUIdentity: v1alpha1.GPUIdentity{UUID: uuid}, Minor: minor, InUse: uuid == f.inUse}, err
}

func (f *fixture) CheckCUDA(_ context.Context, uuid, _ string) error {
	if f.note("cuda " + uuid); uuid == f.badCUDA {
		return errors.New("wrong data")
	}
	return nil
}

// want runs a pass, and compares what the kubelet is offered and what the driver was asked.
func (f *fixture) want(offered, asked string) *v1alpha1.Report {
	f.t.Helper()
	f.asked = nil
	result := f.agent.pass(f.t.Context())
	f.agent.publish(result)
	var devices []string
	for _, device := range result.offer.Devices {
		devices = append(devices, map[bool]string{true: "", false: "!"}[device.Healthy]+device.UUID)
	}
	slices.Sort(f.asked)
	if gotOffered, gotAsked := strings.Join(devices, " "), strings.Join(f.asked, ", "); gotOffered != offered || gotAsked != asked {
		f.t.Errorf("offered %q after %q\n   want %q after %q", gotOffered, gotAsked, offered, asked)
	}
	return &result.report
}

func TestCUDAIsCheckedOnceForEachBootAndDriver(t *testing.T) {
	f := newFixture(t, 1)
	f.want("GPU-1", "cuda GPU-1, open GPU-1")
	f.want("GPU-1", "open GPU-1")
	f.restart()
	f.want("GPU-1", "open GPU-1")
	f.LoadDriver("595.1")
	f.want("GPU-1", "cuda GPU-1, open GPU-1")
	f.Boot("second")
	f.restart()
	f.want("GPU-1", "cuda GPU-1, open GPU-1")
}

func TestACardInUseIsNotCheckedAndAFailedOneIsTriedAgain(t *testing.T) {
	f := newFixture(t, 1, 2)
	f.inUse, f.badCUDA = "GPU-1", "GPU-2"
	if report := f.want("GPU-1 !GPU-2", "cuda GPU-2, open GPU-1, open GPU-2"); report.GPUs[0].CUDACheck != v1alpha1.CUDACheckInUse {
		t.Errorf("the card in use is %+v", report.GPUs[0])
	}
	f.inUse = "GPU-2" // which does not make it good
	f.want("GPU-1 !GPU-2", "open GPU-1, open GPU-2")
	f.inUse, f.badCUDA = "", ""
	f.want("GPU-1 GPU-2", "cuda GPU-2, open GPU-1, open GPU-2")
}

func TestALostCardKeepsItsPlaceUntilTheGPUNodeIsDeleted(t *testing.T) {
	f := newFixture(t, 1, 2, 3)
	hideSecond := v1alpha1.GPURule{Match: &v1alpha1.GPUMatch{Indices: []int32{1}}, Hidden: true}
	f.setNode("uid", hideSecond)
	f.want("GPU-1 GPU-3", "cuda GPU-1, cuda GPU-3, open GPU-1, open GPU-2, open GPU-3")

	// The hidden card is not opened again, and the other has to show that the loss has not broken the driver.
	f.unplug(1)
	if report := f.want("!GPU-1 GPU-3", "cuda GPU-3, open GPU-3"); report.GPUs[0].Problem.Reason != v1alpha1.ReasonGPULost {
		t.Errorf("the lost card is %+v", report.GPUs[0])
	}
	f.Boot("second")
	f.restart() // from the saved spec alone
	f.want("!GPU-1 GPU-3", "cuda GPU-3, open GPU-2, open GPU-3")

	f.setNode("another uid")
	f.want("GPU-2 GPU-3", "cuda GPU-2, cuda GPU-3, open GPU-2, open GPU-3")
}

func TestCardsThatMoveInARebootAreNotLost(t *testing.T) {
	f := newFixture(t, 1)
	f.want("GPU-1", "cuda GPU-1, open GPU-1")
	f.unplug(1)
	f.plug(2)
	f.Boot("second")
	f.want("GPU-2", "cuda GPU-2, open GPU-2")
}

func TestABrokenDriverBlamesNoCard(t *testing.T) {
	f := newFixture(t, 1)
	f.want("GPU-1", "cuda GPU-1, open GPU-1")
	f.driverErr = probe.Fail(v1alpha1.ReasonDriverVersionMismatch, "mismatch")
	if report := f.want("!GPU-1", "open GPU-1"); report.Blocker.Reason != v1alpha1.ReasonDriverVersionMismatch || report.GPUs[0].Problem != nil {
		t.Errorf("the report is %+v", report)
	}
}

func TestANodeWithoutGPUsIsOnlyRead(t *testing.T) {
	f := newFixture(t)
	if report := f.want("", ""); report.Blocker != nil || report.Agent.BootID != "first" || f.Exists(host.StateDir) {
		t.Errorf("the report is %+v; state was written: %t", report, f.Exists(host.StateDir))
	}
	f.Remove("/sys")
	if report := f.want("", ""); report.Blocker == nil {
		t.Error("an unreadable bus passes for an empty one")
	}
}

func TestNothingIsOfferedWithoutASpec(t *testing.T) {
	f := newFixture(t, 1)
	f.Write(host.StateDir+"/agent.json", "damaged")
	f.restart()
	if result := f.agent.pass(t.Context()); result != nil {
		t.Errorf("offered %v", result.offer.Devices)
	}
}

func TestAnswersWaitForAPassWhenTheHostHasChanged(t *testing.T) {
	f := newFixture(t, 1)
	f.want("GPU-1", "cuda GPU-1, open GPU-1")
	// No loop runs here, so an answer that needs a pass can only time out.
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := f.agent.describe(ended, []string{"GPU-1"}); err != nil {
		t.Errorf("an unchanged host gives %v", err)
	}
	f.Write("/proc/driver/nvidia/gpus/"+address(1)+"/information", "Device Minor: 0\n")
	if _, err := f.agent.describe(ended, []string{"GPU-1"}); err == nil {
		t.Error("a description with an old minor was handed out")
	}
}

// Released state must open in every later release, so this text never changes.
func TestStateFormat1(t *testing.T) {
	f := newFixture(t, 1, 2)
	f.Write(host.StateDir+"/agent.json", `{"formatVersion": 1, "data": {"nodeUID": "uid", "generation": 3, "bootID": "first", "driver": "580.1",
		"spec": {"gpus": [{"match": {"indices": [1]}, "hidden": true}]},
		"gpus": [{"index": 0, "pciAddress": "0000:01:00.0", "pciDeviceID": "20b5", "uuid": "GPU-1", "state": "Healthy", "cudaCheck": "Passed"}]}}`)
	f.restart()
	if report := f.want("GPU-1", "open GPU-1, open GPU-2"); report.Agent.ObservedGeneration != 3 {
		t.Errorf("the agent is %+v", report.Agent)
	}
}

func TestOtherPluginIsLeftAloneUntilGone(t *testing.T) {
	f := newFixture(t, 1)
	server := grpc.NewServer()
	defer server.Stop()
	listener := f.Listen(kubelet.DevicePluginDir + "/kubelet.sock")
	go func() { _ = server.Serve(listener) }()
	other := f.Listen(kubelet.DevicePluginDir + "/nvidia-gpu.sock")
	if report := f.want("", ""); !report.BlockedBy(v1alpha1.ReasonRivalPlugin) || f.Exists(host.StateDir) {
		t.Errorf("the report is %+v; the host was written to: %t", report, f.Exists(host.StateDir))
	}
	// A plugin that is killed leaves its socket behind.
	other.SetUnlinkOnClose(false)
	_ = other.Close()
	f.want("", "")
	f.agent.other.goneSince = f.agent.other.goneSince.Add(-goneForGood)
	f.want("GPU-1", "cuda GPU-1, open GPU-1")
}

func TestANodeInAContainerHasOnlyWhatWasPassedIn(t *testing.T) {
	f := newFixture(t, 1, 2)
	f.Write("/kind/version", "")
	f.Write("/proc/devices", "Character devices:\n")
	if report := f.want("", ""); !report.BlockedBy(v1alpha1.ReasonGPUNotPassedIn) || len(report.GPUs) != 2 {
		t.Errorf("with no device node the report is %+v", report)
	}
	f.Write("/dev/nvidia2", "")
	report := f.want("!GPU-2", "open GPU-2")
	if !report.BlockedBy(v1alpha1.ReasonGPUNotPassedIn) || !strings.Contains(report.Blocker.Evidence, "nvidia-uvm") || len(report.GPUs) != 1 {
		t.Errorf("with one, and no nvidia-uvm, the report is %+v", report)
	}
}

func TestTheLinksOfManyMIGDevicesHideNoOtherChange(t *testing.T) {
	f := newFixture(t, 1)
	for minor := range maxHostChanges {
		if err := f.agent.journal.Symlink("../nvidia-caps/nvidia-cap0", fmt.Sprint("/dev/char/238:", minor)); err != nil {
			t.Fatal(err)
		}
	}
	if err := f.agent.journal.WriteFile(host.File{Path: "/etc/last.conf", Mode: 0o644}); err != nil {
		t.Fatal(err)
	}
	changes := f.agent.hostChanges()
	for _, want := range []v1alpha1.HostChange{{Kind: "Link", Target: "/dev/char", UntilReboot: true}, {Kind: "File", Target: "/etc/last.conf"}} {
		if !slices.Contains(changes, want) {
			t.Errorf("%+v is not among the %d changes", want, len(changes))
		}
	}
}

func TestAnUninstallCanBeRepeatedAndTakenBack(t *testing.T) {
	f := newFixture(t, 1)
	if report := f.want("GPU-1", "cuda GPU-1, open GPU-1"); len(report.HostChanges) == 0 {
		t.Error("the report lists no change")
	}
	for range 2 {
		f.agent.link.node.Store(&v1alpha1.GPUNode{ObjectMeta: metav1.ObjectMeta{UID: "uid"}, Spec: v1alpha1.GPUNodeSpec{Uninstall: true}})
		if report := f.want("", ""); !report.BlockedBy(v1alpha1.ReasonUninstalling) || len(report.HostChanges) > 0 || f.Exists(host.StateDir) {
			t.Errorf("the report is %+v; state is left: %t", report, f.Exists(host.StateDir))
		}
		f.restart()
	}
	f.setNode("uid")
	f.want("GPU-1", "cuda GPU-1, open GPU-1")
}

func TestAnUninstallThatCannotRecordTheDriversStopSaysSo(t *testing.T) {
	f := newFixture(t, 1)
	f.Write(host.StateDir+"/driver.json", `{"formatVersion": 1, "data": {"bootID": "first", "load": {"entry": "entry", "stage": "Loaded"}}}`)
	f.restart()
	f.Write(host.StateDir+"/"+host.SpareOf("driver.json")+"/obstacle", "")
	f.setSpec(v1alpha1.GPUNodeSpec{Uninstall: true})
	result := f.agent.pass(t.Context())
	if result == nil {
		t.Fatal("the steps never end, so nothing is reported")
	}
	if !result.report.BlockedBy(v1alpha1.ReasonHostSetupFailed) {
		t.Errorf("the blocker is %+v", result.report.Blocker)
	}
}

func TestANewAgentKnowsOfAnOutageThatTheLastOneSaw(t *testing.T) {
	f := newFixture(t, 1)
	f.agent.link.outages.Recall(time.Now().Add(-time.Second))
	f.pass()
	before := f.agent.link.outages.Last()
	if f.restart(); before.IsZero() || !f.agent.link.outages.Last().Equal(before) {
		t.Errorf("the outage of %s is remembered as of %s", before, f.agent.link.outages.Last())
	}
}

func TestMountsAreUsedWhereTheHookCannotBeInstalled(t *testing.T) {
	f := newFixture(t, 1)
	f.want("GPU-1", "cuda GPU-1, open GPU-1")
	f.agent.HookSource = f.At("/hook")
	f.Write("/hook", "a program")
	f.Write("/refuses", "a file, where the hook needs a directory")
	f.agent.state.Injection = inventory.Injection{Injection: v1alpha1.Injection{Method: v1alpha1.InjectionCDI}, HookPath: "/refuses/hook", SpecPath: "/run/cdi/gpuwright.json"}
	if got := f.want("GPU-1", "open GPU-1").Injection; got.Method != v1alpha1.InjectionMounts || !strings.Contains(got.Why, "/refuses") {
		t.Errorf("the injection is %+v", got)
	}
}

func TestAGPUThatIsNotOnThePCIBusIsNamedAsUnsupported(t *testing.T) {
	for want, files := range map[string][]string{"Jetson": {"/etc/nv_tegra_release"}, "WSL2": {"/dev/dxg", "/usr/lib/wsl/lib/libcuda.so.1"}, "": {"/dev/dxg"}} {
		f := newFixture(t)
		for _, file := range files {
			f.Write(file, "")
		}
		report := f.want("", "")
		if report.BlockedBy(v1alpha1.ReasonPlatformNotSupported) != (want != "") || want != "" && !strings.Contains(report.Blocker.Evidence, want) {
			t.Errorf("with %v the blocker is %+v", files, report.Blocker)
		}
	}
}

func (f *fixture) SetInstances(context.Context, string, []mig.Instance) error { return nil }
func (f *fixture) SetTimeSlice(context.Context, string, string, int) error    { return nil }
func (f *fixture) SetExclusive(context.Context, string, bool) error           { return nil }
func (f *fixture) StartMPS(context.Context, *probe.MPS) (*probe.MPSProcesses, error) {
	return nil, errors.ErrUnsupported
}
func (f *fixture) CheckMPS(context.Context, *probe.MPS) error { return errors.ErrUnsupported }
func (f *fixture) AskMPS(context.Context, *probe.MPS) (*probe.MPSStatus, error) {
	return nil, errors.ErrUnsupported
}
func (f *fixture) LimitMemory(context.Context, string, string, int64) error { return nil }
