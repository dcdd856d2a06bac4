package health

import (
	"cmp"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/model/facts"
	"github.com/gpuwright/gpuwright/internal/model/findings"
	"github.com/gpuwright/gpuwright/internal/model/operation"
	"github.com/gpuwright/gpuwright/internal/model/plan"
	"github.com/gpuwright/gpuwright/internal/node/host"
	"github.com/gpuwright/gpuwright/internal/node/host/hosttest"
	"github.com/gpuwright/gpuwright/internal/node/inventory"
	"github.com/gpuwright/gpuwright/internal/node/probe"
)

// fixture is a fault store for two cards. A pass reads each as well, unless a test says otherwise.
type fixture struct {
	*FaultStore
	t      *testing.T
	host   *hosttest.Host
	spec   v1alpha1.GPUNodeSpec
	boot   string
	now    time.Time
	cards  []inventory.Card
	values []map[probe.Field]float64
}

func newFixture(t *testing.T) *fixture {
	f := &fixture{t: t, host: hosttest.New(t), boot: "first", now: time.Unix(2e9, 0)}
	for i := range int32(2) {
		values := map[probe.Field]float64{probe.EnergyMillijoules: 1000, probe.RemapFailed: 0, probe.NVLinksUp: 18}
		card := inventory.Card{Probed: &probe.GPU{SwitchLinks: 18, Reading: probe.Reading{Values: values}}}
		card.Index, card.UUID, card.PCIAddress = i, fmt.Sprint("GPU-", i), fmt.Sprint("pci", i)
		f.cards, f.values = append(f.cards, card), append(f.values, values)
	}
	f.restart()
	f.want("", "")
	return f
}

func (f *fixture) restart() {
	var err error
	if f.FaultStore != nil {
		err = f.Save()
	}
	if err == nil {
		f.FaultStore, err = Open(f.host.Root)
	}
	if err != nil {
		f.t.Fatal(err)
	}
	f.Now = func() time.Time { return f.now }
}

func (f *fixture) xid(card int, xid int32) { f.Hear(&f.cards[card].GPU, probe.Notice{XID: xid}) }

func (f *fixture) plan() *plan.Plan {
	found := (&inventory.Survey{Cards: f.cards}).Facts(&v1alpha1.Injection{})
	found.Faults = f.Faults()
	for i := range found.Devices { // only the store's verdicts are of interest
		found.Devices[i] = facts.Device{GPU: f.cards[i].GPU, Answered: true, Hardware: &facts.Hardware{}}
		found.Devices[i].Problem = nil
	}
	return plan.Make(plan.Input{Spec: v1alpha1.GPUNodeSpec{Health: f.spec.Health}, Facts: found})
}

func (f *fixture) report() *v1alpha1.Report {
	report := &v1alpha1.Report{}
	f.plan().Describe(report)
	f.Describe(report)
	return report
}

// remedy is the repair that the node would request.
func (f *fixture) remedy() v1alpha1.Recovery {
	return cmp.Or(f.plan().Requests[operation.Repair], operation.Undecided).Recovery
}

// want runs a pass, and compares each card's reason and recovery.
func (f *fixture) want(want ...string) {
	f.t.Helper()
	f.now = f.now.Add(time.Second)
	f.Follow(&f.spec, f.boot)
	f.Clear(f.cards)
	f.Review(f.cards, f.now)
	f.wantNow(want...)
}

func (f *fixture) wantNow(want ...string) {
	f.t.Helper()
	for i, gpu := range f.report().GPUs {
		got := ""
		if gpu.Fault != nil {
			got = fmt.Sprint(gpu.Problem.Reason, " ", gpu.Fault.Recovery)
		}
		if got != want[i] || (gpu.State == v1alpha1.GPUHealthy) != (got == "") {
			f.t.Errorf("GPU %d is %s with %q, want %q", i, gpu.State, got, want[i])
		}
	}
}

func TestAnXIDLastsUntilItsRecovery(t *testing.T) {
	f := newFixture(t)
	f.xid(0, 110)
	f.xid(1, 151)
	f.xid(1, 110) // which needs less
	f.wantNow("GPUError Reset", "GPUError Reboot")
	f.restart()
	f.values[0][probe.EnergyMillijoules] = 5000
	f.want("GPUError Reset", "GPUError Reboot")

	f.values[0][probe.EnergyMillijoules], f.values[1][probe.EnergyMillijoules] = 2000, 0
	f.want("", "GPUError Reboot")
	f.boot = "second"
	f.want("", "")
}

func TestAResetDoesNotEndAnXIDThatNeedsAReboot(t *testing.T) {
	f := newFixture(t)
	f.xid(0, 54)
	f.values[0][probe.RecoveryAction] = 1
	f.want("RecoveryRequired Reset", "")
	f.values[0][probe.RecoveryAction] = 0
	f.want("GPUError Reboot", "")
}

func TestAPolicyOverridesTheTableAndNotTheDriver(t *testing.T) {
	f := newFixture(t)
	f.xid(0, 110)
	f.xid(1, 79)
	f.values[1][probe.RecoveryAction] = 1
	f.want("GPUError Reset", "RecoveryRequired Reset")
	f.spec.Health.XIDs = []v1alpha1.XIDRule{{Codes: []int32{79, 110}, Action: v1alpha1.XIDIgnore}, {Codes: []int32{110, 13}, Action: v1alpha1.XIDReboot}}
	f.want("", "RecoveryRequired Reset")
	f.xid(0, 13)
	f.want("GPUError Reboot", "RecoveryRequired Reset")
}

func TestReadings(t *testing.T) {
	type values = map[probe.Field]float64
	for name, test := range map[string]struct {
		values values
		links  links
		want   v1alpha1.Reason
	}{
		"a card that tells nothing":    {},
		"a contained error":            {values: values{probe.RemapFailed: 0, probe.UncorrectableErrors: 1, probe.RemapPending: 1}},
		"one that cannot be contained": {values: values{probe.UncorrectableErrors: 1}, want: v1alpha1.ReasonMemoryFailed},
		"an action of a later driver":  {values: values{probe.RecoveryAction: 99}, want: v1alpha1.ReasonRecoveryRequired},
		"a direct link":                {values: values{probe.NVLinksUp: 11}, links: links{Up: 12}},
		"a link to a switch":           {values: values{probe.NVLinksUp: 17}, links: links{Up: 18, Switched: true}, want: v1alpha1.ReasonNVLinkDown},
		"links that cannot be asked":   {links: links{Up: 18, Switched: true}},
	} {
		if got := cmp.Or(judgeReading(&v1alpha1.GPUIdentity{}, &probe.Reading{Values: test.values}, test.links, false), &verdict{}); got.Reason != test.want {
			t.Errorf("%s gives %+v", name, got)
		}
	}
}

func TestALinkThatStaysDownOutlastsARebootAndNotAClear(t *testing.T) {
	f := newFixture(t)
	f.values[0][probe.NVLinksUp] = 17
	f.want("NVLinkDown Reset", "")
	f.boot = "second"
	f.want("NVLinkDown Reset", "")
	f.spec.Orders = []v1alpha1.GPUOrder{{UUID: "GPU-0", Cleared: "once"}}
	f.want("", "")
	// The order holds for what came before it.
	f.xid(0, 110)
	f.restart()
	f.want("GPUError Reset", "")
}

func TestALostCardDoesNotTakeTheOthersWithIt(t *testing.T) {
	f := newFixture(t)
	f.values[0][probe.RecoveryAction] = probe.RebootAction
	probed := f.cards[1].Probed
	f.cards[1].Probed, f.cards[1].Problem = nil, findings.New(v1alpha1.ReasonGPULost, "lost")
	f.want("", "GPULost Reboot")
	if warnings := f.report().Warnings; len(warnings) != 1 || !strings.Contains(warnings[0].Evidence, "rebooted") {
		t.Errorf("the warnings are %v", warnings)
	}
	f.cards[1].Probed, f.cards[1].Problem = probed, nil
	f.want("", "")
	f.want("RecoveryRequired Reboot", "")
}

func TestACardThatComesBackDoesNotCondemnTheNextByAnOldReading(t *testing.T) {
	f := newFixture(t)
	f.values[1][probe.RecoveryAction] = probe.RebootAction
	probed := f.cards[0].Probed
	f.cards[0].Probed, f.cards[0].Problem = nil, findings.New(v1alpha1.ReasonGPULost, "lost")
	f.want("GPULost Reboot", "")
	f.cards[0].Probed, f.cards[0].Problem = probed, nil
	f.want("", "")
}

func TestARebootRequestWaitsForACardThatHasNotAnswered(t *testing.T) {
	f := newFixture(t)
	f.values[0][probe.RecoveryAction] = probe.RebootAction
	probed := f.cards[1].Probed
	f.cards[1].Probed, f.cards[1].Problem = nil, findings.New(v1alpha1.ReasonWaitingForGPU, "slow")
	f.want("", "")
	f.cards[1].Probed, f.cards[1].Problem = probed, nil
	f.want("RecoveryRequired Reboot", "")
	f.cards[1].Probed, f.cards[1].Problem = nil, findings.New(v1alpha1.ReasonWaitingForGPU, "slow again")
	f.want("RecoveryRequired Reboot", "")
}

func TestTheLossOfAHiddenCardEndsToo(t *testing.T) {
	f := newFixture(t)
	f.xid(1, xidLost)
	f.spec.GPUs = []v1alpha1.GPURule{{Match: &v1alpha1.GPUMatch{Indices: []int32{1}}, Hidden: true}}
	f.Follow(&f.spec, f.boot)
	if f.Review(f.cards, f.now.Add(time.Second)); f.KnowsOfLoss() {
		t.Error("a card that answers still counts as lost")
	}
}

func TestAnOlderReadingEndsNoFault(t *testing.T) {
	f := newFixture(t)
	began := f.now
	f.now = f.now.Add(time.Second)
	f.Hear(&f.cards[0].GPU, probe.Notice{Failure: &probe.Failure{Reason: v1alpha1.ReasonGPUUnresponsive}})
	f.Review(f.cards, began)
	f.wantNow("GPUUnresponsive Reset", "")
	f.want("", "")
}

func TestOnlyFaultsWithinADayMakeACardFlap(t *testing.T) {
	f := newFixture(t)
	failAndRecover := func(after time.Duration, during, afterwards string) {
		t.Helper()
		f.now, f.values[0][probe.RecoveryAction] = f.now.Add(after), 1
		f.want(during, "")
		f.values[0][probe.RecoveryAction] = 0
		f.restart()
		f.want(afterwards, "")
	}
	for range 6 {
		failAndRecover(9*time.Hour, "RecoveryRequired Reset", "")
	}
	failAndRecover(time.Hour, "GPUFlapping Manual", "GPUFlapping Manual")
	f.now, f.boot = f.now.Add(99*time.Hour), "second"
	f.want("GPUFlapping Manual", "")
}

func TestRepairsEscalateAndEnd(t *testing.T) {
	f := newFixture(t)
	f.values[0][probe.RecoveryAction] = 1
	remedies := func(repair v1alpha1.Recovery, limit int32) (tried []v1alpha1.Recovery) {
		f.spec.Health = v1alpha1.HealthPolicy{Repair: repair, MaxRepairs: limit}
		for len(tried) < 20 {
			f.restart()
			f.want("RecoveryRequired Reset", "")
			next := &v1alpha1.Maintenance{ID: f.now.String(), Recovery: f.remedy()}
			if next.Recovery == "" {
				break
			}
			f.BeginRepair(&f.cards[0].GPU, next)
			f.BeginRepair(&f.cards[0].GPU, next) // after a kill
			tried = append(tried, next.Recovery)
		}
		return tried
	}
	for _, step := range []struct {
		repair v1alpha1.Recovery
		limit  int32
		want   string
	}{{"", 0, "[]"}, {"None", 0, "[]"}, {"Reset", 0, "[Reset Reset]"}, {"Reboot", 3, "[Reboot]"}, {"Reboot", 3, "[]"}} {
		// A card that never recovers gets no more tries on another day.
		if f.now = f.now.Add(48 * time.Hour); fmt.Sprint(remedies(step.repair, step.limit)) != step.want {
			t.Errorf("%+v gives other repairs", step)
		}
	}
}

func TestAProgramThatFailsInALoopIsToldOfOnceAMinute(t *testing.T) {
	f := newFixture(t)
	count := func(pod string, after time.Duration) int {
		f.now = f.now.Add(after)
		f.xid(0, 13)
		f.xid(0, 13)
		f.Address(func(string) v1alpha1.PodNames { return v1alpha1.PodNames{pod} })
		return len(f.report().Incidents)
	}
	if got := fmt.Sprint(count("a", 0), count("a", time.Second), count("b", 0), count("a", time.Minute)); got != "1 1 2 3" {
		t.Errorf("the incidents count %s", got)
	}
	for i := range 2 * maxIncidents {
		count(fmt.Sprint(i), 0)
	}
	incidents := f.report().Incidents
	if last := len(incidents) - 1; last != maxIncidents-1 || incidents[last].ID <= incidents[last-1].ID {
		t.Errorf("the incidents are %+v", incidents)
	}
	f.wantNow("", "")
}

// Released state must open in every later release, so this text never changes.
func TestStateFormat1(t *testing.T) {
	f := newFixture(t)
	f.host.Write(host.StateDir+"/health.json", `{"formatVersion": 1, "data": {"cards": {
		"GPU-0": {"raised": {"xid": 109, "bootID": "first", "energy": 900}, "faults": ["2033-05-18T03:00:00Z"], "repairs": ["2033-05-18T03:01:00Z"],
			"episode": {"since": "2033-05-18T03:00:00Z", "repairs": 1, "resetTried": true, "lastRepair": "a", "repairError": "refused"}},
		"GPU-1": {"flapping": true, "links": {"bootID": "first", "up": 18, "switched": true}, "cleared": "x", "episode": {"since": "2033-05-18T03:00:00Z"},
			"shown": {"reason": "GPULost", "evidence": "lost", "recovery": "Reboot"}}},
		"incidents": [{"id": 7, "reason": "GPUError", "evidence": "e", "pods": ["n/p"]}]}}`)
	f.FaultStore = nil
	f.restart()
	f.spec = v1alpha1.GPUNodeSpec{Health: v1alpha1.HealthPolicy{Repair: v1alpha1.RecoveryReboot}, Orders: []v1alpha1.GPUOrder{{UUID: "GPU-1", Cleared: "x"}}}
	f.spec.Health.XIDs = []v1alpha1.XIDRule{{Codes: []int32{109}, Action: v1alpha1.XIDReset}} // as it was by default then
	f.want("GPUError Reset", "GPUFlapping Manual")
	if report := f.report(); f.remedy() != v1alpha1.RecoveryReboot || report.Incidents[0].Pods[0] != "n/p" || !strings.Contains(report.GPUs[0].Problem.Evidence, "refused") {
		t.Errorf("the report is %+v", report)
	}
}

func TestWhatAReadingNeedsDependsOnTheGeneration(t *testing.T) {
	for _, c := range []struct {
		capability string
		field      probe.Field
		value      float64
		want       string
	}{
		{"8.0", probe.UncorrectableErrors, 1, ""},
		{"8.6", probe.UncorrectableErrors, 1, "MemoryFailed Reset"},
		{"8.9", probe.UncorrectableErrors, 1, "MemoryFailed Reset"},
		{"9.0", probe.UncorrectableErrors, 1, ""},
		{"9.0", probe.RecoveryAction, drainP2P, "RecoveryRequired Reset"},
		{"10.0", probe.RecoveryAction, drainP2P, "RecoveryRequired Manual"},
	} {
		t.Run(fmt.Sprint(c.capability, " ", c.field), func(t *testing.T) {
			f := newFixture(t)
			f.cards[0].Probed.ComputeCapability, f.values[0][c.field] = c.capability, c.value
			f.want(c.want, "")
			f.values[0][c.field] = 0
			f.want("", "")
		})
	}
}

func TestTheXIDsOfLaterHardwareErrorsWithdrawAGPU(t *testing.T) {
	for _, xid := range []int32{167, 169, 173, 175} {
		f := newFixture(t)
		f.xid(0, xid)
		f.want("GPUError Reset", "")
	}
}

func TestAnXIDOutlastsADrainThatEndsByItself(t *testing.T) {
	f := newFixture(t)
	f.cards[0].Probed.ComputeCapability, f.values[0][probe.RecoveryAction] = "10.0", drainP2P
	f.xid(0, 119)
	f.want("GPUError Reset", "")
	f.values[0][probe.RecoveryAction] = 0
	f.want("GPUError Reset", "")
}
