package agent

import (
	"testing"
	"time"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/node/kubelet"
	"github.com/gpuwright/gpuwright/internal/node/probe"
)

func (f *fixture) passUntil(holds func(*v1alpha1.Report) bool) *v1alpha1.Report {
	f.t.Helper()
	for deadline := time.Now().Add(time.Minute); time.Now().Before(deadline); {
		if _, report := f.pass(); holds(report) {
			return report
		}
	}
	f.t.Fatalf("the GPUs stay at %+v", f.agent.shown.Load().GPUs)
	return nil
}

func TestANewCardIsOfferedOnlyOnceItHasPassed(t *testing.T) {
	f := newFixture(t, 1, 2)
	f.badMemory = "GPU-2"
	spec := v1alpha1.GPUNodeSpec{Health: v1alpha1.HealthPolicy{Test: v1alpha1.TestPolicy{NewGPUs: true}}}
	f.store("uid", spec)
	if _, report := f.pass(); report.Count(v1alpha1.GPUHealthy) > 0 {
		t.Fatalf("before their test the GPUs are %+v", report.GPUs)
	}
	f.pass() // the test begins once the kubelet has been told
	if cards := <-f.stressed; len(cards) != 2 {
		t.Errorf("the test has %+v", cards)
	}
	close(f.endStress)
	report := f.passUntil(func(r *v1alpha1.Report) bool { return r.GPUs[0].State == v1alpha1.GPUHealthy })
	if !report.GPUs[1].HasProblem(v1alpha1.ReasonTestFailed) {
		t.Errorf("the bad card has %+v", report.GPUs[1].Problem)
	}
	f.Boot("second")
	f.restart()
	f.store("uid", spec)
	if _, report = f.pass(); report.GPUs[0].State != v1alpha1.GPUHealthy || !report.GPUs[1].HasProblem(v1alpha1.ReasonTestFailed) || len(f.stressed) > 0 {
		t.Errorf("after a reboot the GPUs are %+v", report.GPUs)
	}
}

func TestATestThatBringsTheNodeDownIsGivenUp(t *testing.T) {
	f := newFixture(t, 1)
	for range 4 {
		f.restart()
		f.store("uid", v1alpha1.GPUNodeSpec{Health: v1alpha1.HealthPolicy{Test: v1alpha1.TestPolicy{NewGPUs: true}}})
		f.pass()
		f.pass()
	}
	if _, report := f.pass(); !report.GPUs[0].Test.Is(v1alpha1.TestInconclusive) {
		t.Errorf("the test is %+v", report.GPUs[0].Test)
	}
}

func TestTheComputeDomainDriverIsNoOtherPlugin(t *testing.T) {
	f := newFixture(t, 1)
	registry := kubelet.DevicePluginDir + "/../plugins_registry/"
	f.Listen(registry + "compute-domain.nvidia.com-reg.sock")
	f.want("GPU-1", "cuda GPU-1, open GPU-1")
	f.Listen(registry + "gpu.nvidia.com-reg.sock")
	if _, report := f.pass(); !report.BlockedBy(v1alpha1.ReasonRivalPlugin) {
		t.Errorf("beside a DRA driver that offers GPUs, the blocker is %+v", report.Blocker)
	}
}

func TestAFaultThatEndsBeforeTheNextPassStillCallsForATest(t *testing.T) {
	f := newFixture(t, 1)
	f.store("uid", v1alpha1.GPUNodeSpec{Health: v1alpha1.HealthPolicy{Test: v1alpha1.TestPolicy{AfterRepair: true}}})
	_, report := f.pass()
	gpu := &report.GPUs[0]
	f.agent.health.Hear(gpu, probe.Notice{PCIAddress: gpu.PCIAddress, Failure: &probe.Failure{Reason: v1alpha1.ReasonRecoveryRequired}})
	if _, report = f.pass(); !report.GPUs[0].HasProblem(v1alpha1.ReasonGPUTesting) {
		t.Errorf("the card is %s, with the problem %+v", report.GPUs[0].State, report.GPUs[0].Problem)
	}
}
