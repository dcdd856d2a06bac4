package agent

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"
	restfake "k8s.io/client-go/rest/fake"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/agent/publish/deviceplugin"
	"github.com/gpuwright/gpuwright/internal/model/facts"
	"github.com/gpuwright/gpuwright/internal/node/kubelet"
)

func (f *fixture) setSpec(spec v1alpha1.GPUNodeSpec) { f.store("uid", spec) }

// store gives the agent a GPUNode, with the pause that it would ask for already granted.
func (f *fixture) store(uid types.UID, spec v1alpha1.GPUNodeSpec) {
	f.agent.link.node.Store(&v1alpha1.GPUNode{ObjectMeta: metav1.ObjectMeta{UID: uid}, Spec: spec})
	if f.agent.specPause == nil && f.agent.hasOffer() {
		f.agent.specPause = make(chan struct{})
		close(f.agent.specPause)
	}
}

// pass returns what the kubelet and the API server are told after one.
func (f *fixture) pass() (deviceplugin.Stance, *v1alpha1.Report) {
	result := f.agent.pass(f.t.Context())
	f.agent.publish(result)
	return result.offer.Stance, f.agent.shown.Load()
}

// The fixture has no kubelet to ask, so its checkpoint is all that there is.
func TestNoGPUIsOfferedThatSomebodyMayHave(t *testing.T) {
	holds := func(id string) string {
		return `{"Data": {"PodDeviceEntries": [{"ResourceName": "nvidia.com/gpu", "DeviceIDs": {"-1": ["` + id + `"]}}]}}`
	}
	for checkpoint, withheld := range map[string]int{
		"{}":              0,
		holds("GPU-1"):    0,
		holds("GPU-1::3"): 1,
		holds("nvidia0"):  2,
		holds("GPU-9"):    2,
		`{"Data": {`:      2,
	} {
		f := newFixture(t, 1, 2)
		f.Write(kubelet.DevicePluginDir+"/kubelet_internal_checkpoint", checkpoint)
		if _, report := f.pass(); report.Count(v1alpha1.GPUWithheld) != withheld || report.Count(v1alpha1.GPUHealthy) != 2-withheld {
			t.Errorf("with the checkpoint %s the GPUs are %+v, want %d withheld", checkpoint, report.GPUs, withheld)
		}
	}
}

func TestAProvisionalSpecOffersNothingNewAndUndoesNothing(t *testing.T) {
	f := newFixture(t, 1, 2)
	f.setSpec(v1alpha1.GPUNodeSpec{Provisional: true})
	if stance, report := f.pass(); stance != deviceplugin.Withdrawn || report.GPUs[0].UUID == "" {
		t.Errorf("the stance is %v, with the GPUs %+v", stance, report.GPUs)
	}
	f.setSpec(v1alpha1.GPUNodeSpec{GPUs: []v1alpha1.GPURule{{Match: &v1alpha1.GPUMatch{Indices: []int32{0}}, Hidden: true}}})
	f.pass()
	f.restart()
	f.setSpec(v1alpha1.GPUNodeSpec{Provisional: true})
	if stance, report := f.pass(); stance != deviceplugin.Offering || report.GPUs[0].State != v1alpha1.GPUHidden {
		t.Errorf("the stance is %v, with the GPUs %+v", stance, report.GPUs)
	}
}

func TestOtherPluginIsRemembered(t *testing.T) {
	f := newFixture(t, 1)
	wantAside := func(when string, want bool) {
		t.Helper()
		if _, report := f.pass(); report.StandsAside() != want {
			t.Fatalf("%s, the blocker is %+v", when, report.Blocker)
		}
	}
	wantAside("at first", false)
	other := f.Listen(kubelet.DevicePluginDir + "/nvidia-gpu.sock")
	wantAside("beside it", true)
	_ = other.Close()
	wantAside("while it restarts", true)
	f.Boot("second")
	f.restart()
	wantAside("after a reboot with no API server", true)
	f.agent.other.goneSince = time.Now().Add(-goneForGood)
	wantAside("while the kubelet is down", true)
	f.setSpec(v1alpha1.GPUNodeSpec{Handover: v1alpha1.NodeHandover{TakingOver: true}})
	wantAside("at a takeover", false)
}

func TestAPlatformsPluginIsWaitedForOnlyOnANewNode(t *testing.T) {
	f := newFixture(t, 1)
	for _, step := range []struct {
		handover v1alpha1.NodeHandover
		aside    bool
	}{{v1alpha1.NodeHandover{PlatformPlugin: true}, true}, {v1alpha1.NodeHandover{TakingOver: true}, false}, {v1alpha1.NodeHandover{PlatformPlugin: true}, false}} {
		f.setSpec(v1alpha1.GPUNodeSpec{Handover: step.handover})
		if _, report := f.pass(); report.StandsAside() != step.aside {
			t.Fatalf("with %+v the blocker is %+v", step.handover, report.Blocker)
		}
	}
}

func TestOnlyAnUninstallOvertakesAPause(t *testing.T) {
	f := newFixture(t, 1)
	f.pass()
	f.agent.specPause = make(chan struct{})
	f.setSpec(v1alpha1.GPUNodeSpec{GPUs: []v1alpha1.GPURule{{Hidden: true}}})
	if _, report := f.pass(); report.GPUs[0].State != v1alpha1.GPUHealthy {
		t.Errorf("before the pause the GPU is %s", report.GPUs[0].State)
	}
	f.setSpec(v1alpha1.GPUNodeSpec{Uninstall: true})
	if _, report := f.pass(); !report.BlockedBy(v1alpha1.ReasonUninstalling) {
		t.Errorf("the blocker is %+v", report.Blocker)
	}
}

func TestARestartedAgentOffersWhatWasProvedBeforeItAsksTheDriver(t *testing.T) {
	for name, test := range map[string]struct {
		meanwhile func(*fixture)
		want      bool
	}{
		"nothing":        {func(*fixture) {}, true},
		"a reboot":       {func(f *fixture) { f.Boot("second") }, false},
		"another driver": {func(f *fixture) { f.LoadDriver("595.1") }, false},
		"another card":   {func(f *fixture) { f.plug(2) }, false},
		"a loss":         {func(f *fixture) { f.unplug(1) }, false},
		"a new rule":     {func(f *fixture) { f.setNode("uid", v1alpha1.GPURule{Hidden: true}) }, false},
		"another plugin": {func(f *fixture) { f.Listen(kubelet.DevicePluginDir + "/nvidia-gpu.sock") }, false},
		"a handback": {func(f *fixture) {
			f.setSpec(v1alpha1.GPUNodeSpec{Handover: v1alpha1.NodeHandover{Step: v1alpha1.HandoverRelease}})
		}, false},
	} {
		f := newFixture(t, 1)
		f.pass()
		f.restart()
		test.meanwhile(f)
		f.agent.pass(t.Context()) // whose outcome is not published
		if registered, _ := f.agent.plugins.Registered(); len(registered) > 0 != test.want {
			t.Errorf("after %s, the plugins are %v", name, registered)
		}
		ended, cancel := context.WithCancel(t.Context())
		cancel()
		if _, err := f.agent.describe(ended, []string{"GPU-1"}); err == nil || f.agent.gate.Grant(v1alpha1.ResourceGPU, []string{"GPU-1"}) == nil {
			t.Errorf("after %s, a GPU is given out before the first pass has ended", name)
		}
	}
}

func TestARestartedAgentTakesUpDRAAgainBeforeItLeavesThat(t *testing.T) {
	for boot, want := range map[string]v1alpha1.Allocation{"first": v1alpha1.AllocationDRA, "second": ""} {
		f := newFixture(t, 1)
		f.setSpec(v1alpha1.GPUNodeSpec{Allocation: v1alpha1.AllocationDRA})
		f.pass()
		f.Boot(boot)
		f.restart()
		f.setSpec(v1alpha1.GPUNodeSpec{})
		if got := f.agent.pass(t.Context()).Spec.Allocation; got != want {
			t.Errorf("in the %s boot, the first pass follows %q", boot, got)
		}
	}
}

func TestAPlannedChangeWaitsLongerThanAFaultToCountADeviceThatAPodStillHas(t *testing.T) {
	for state, want := range map[v1alpha1.GPUState]time.Duration{
		v1alpha1.GPUUnhealthy: steadyAfter, v1alpha1.GPUWithdrawn: steadyAfter, v1alpha1.GPUWithheld: steadyAfterChange, v1alpha1.GPUHidden: steadyAfterChange,
	} {
		report := &v1alpha1.Report{GPUs: []v1alpha1.GPU{
			{State: v1alpha1.GPUHidden, GPUIdentity: v1alpha1.GPUIdentity{UUID: "GPU-0"}}, {State: state, GPUIdentity: v1alpha1.GPUIdentity{UUID: "GPU-1"}},
		}}
		if got := timeToSteady(facts.Holding{ID: "GPU-1::2"}, report); got != want {
			t.Errorf("a GPU that is %s counts after %s", state, got)
		}
	}
}

// The fixture has no kubelet, so nothing is connected to the plugin.
func TestAnOfferThatTheKubeletMayYetFetchChangesOnlyInAPause(t *testing.T) {
	f := newFixture(t, 1)
	f.pass()
	f.agent.pausing.Lock() // as while the controller has yet to answer
	defer f.agent.pausing.Unlock()
	defer f.agent.exiting.Store(true)
	f.agent.link.node.Store(&v1alpha1.GPUNode{ObjectMeta: metav1.ObjectMeta{UID: "uid"}, Spec: v1alpha1.GPUNodeSpec{GPUs: []v1alpha1.GPURule{{Hidden: true}}}})
	if _, report := f.pass(); report.GPUs[0].State != v1alpha1.GPUHealthy {
		t.Errorf("before the pause the GPU is %s", report.GPUs[0].State)
	}
}

func TestAPauseEndsOnANodeWhoseKubeletRefusesThePlugin(t *testing.T) {
	f := newFixture(t, 1)
	result := f.agent.pass(t.Context())
	result.endsPause = "pause"
	if f.agent.publish(result); f.agent.link.pending.Load().endsPause != "" {
		t.Error("the pause has ended before the kubelet has had its chance")
	}
	f.agent.noteRegistration(errors.New("refused"))
	if f.agent.show(); f.agent.link.pending.Load().endsPause != "pause" {
		t.Error("the node stays paused")
	}
}

func TestASlowFirstPassTakesAResumedOfferBackOnlyInAPause(t *testing.T) {
	f := newFixture(t, 1)
	offer, offeredAtPause := f.agent.pass(t.Context()).offer, false
	f.agent.plugins.Set(offer)
	f.agent.link.name = "node"
	f.agent.link.client = &restfake.RESTClient{NegotiatedSerializer: scheme.Codecs, Client: restfake.CreateHTTPClient(func(request *http.Request) (*http.Response, error) {
		granted := &v1alpha1.GPUNode{}
		err := json.NewDecoder(request.Body).Decode(granted)
		granted.Status.PauseGranted, offeredAtPause = granted.Status.PauseRequest.ID, f.agent.plugins.OffersAny()
		f.agent.link.node.Store(granted)
		return &http.Response{StatusCode: http.StatusOK, Body: http.NoBody}, err
	})}
	if f.agent.suspendResumedOffer(t.Context(), offer); !offeredAtPause || f.agent.plugins.OffersAny() {
		t.Errorf("on offer when the pause was granted: %t, and afterwards: %t", offeredAtPause, f.agent.plugins.OffersAny())
	}
}
