package settings

import (
	"strings"
	"testing"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/node/host"
	"github.com/gpuwright/gpuwright/internal/node/host/hosttest"
	"github.com/gpuwright/gpuwright/internal/node/inventory"
	"github.com/gpuwright/gpuwright/internal/node/probe"
)

// The rest of this package is tested by test/property.

func settle(t *testing.T, state string, spec v1alpha1.GPUNodeSpec, method v1alpha1.InjectionMethod) *Manager {
	h := hosttest.New(t)
	if state != "" {
		h.Write(host.StateDir+"/settings.json", state)
	}
	m := &Manager{Root: h.Root}
	if err := m.Load(); err != nil {
		t.Fatal(err)
	}
	card := inventory.Card{GPU: v1alpha1.GPU{GPUIdentity: v1alpha1.GPUIdentity{UUID: "GPU-a"}}, Probed: &probe.GPU{}}
	m.Follow(&spec)
	m.SelectRules(&inventory.Survey{Driver: &probe.Driver{}, Cards: []inventory.Card{card}}, &v1alpha1.Injection{Method: method})
	return m
}

func TestANewNodeTakesOnlyTheHidingOfAPolicyThatItCannotFollow(t *testing.T) {
	hideSecond := v1alpha1.GPURule{Match: &v1alpha1.GPUMatch{Indices: []int32{1}}, Hidden: true}
	for want, spec := range map[string]v1alpha1.GPUNodeSpec{
		"kubelet of 1.34 or later, and the node has v1.33.4+k3s1": {Allocation: v1alpha1.AllocationDRA, KubeletVersion: "v1.33.4+k3s1"},
		"which has neither": {Allocation: v1alpha1.AllocationDRA, KubeletVersion: "v1.34.0", GPUs: []v1alpha1.GPURule{{ResourceName: "example.com/gpu"}}},
		"it has no MIG":     {GPUs: []v1alpha1.GPURule{{MIGLayout: v1alpha1.MIGLayoutExisting}}},
		"cannot be set":     {GPUs: []v1alpha1.GPURule{{PowerLimitWatts: 100, ResourceName: "example.com/gpu"}}},
	} {
		spec.GPUs = append([]v1alpha1.GPURule{hideSecond}, spec.GPUs...)
		m := settle(t, "", spec, v1alpha1.InjectionCDI)
		if m.refusal == nil || !strings.Contains(m.refusal.Evidence, want) {
			t.Errorf("the refusal is %v, want %q", m.refusal, want)
		}
		if m.InForce().DRA || !m.InForce().Rules[0].Hidden || m.Records["GPU-a"].Offer.ResourceName != "" {
			t.Errorf("with %q, %+v is in force", want, m.InForce())
		}
	}
}

// Released state must open in every later release, so this text never changes.
func TestStateFormat1(t *testing.T) {
	m := settle(t, `{"formatVersion": 1, "data": {"accepted": {"gpus": [{"timeSlicing": {"replicas": 4}}], "dra": false}, "cards": {"GPU-b": {
		"offer": {"mig": "Mixed"}, "layout": {"enabled": true, "counts": {"1g.10gb": 7}}, "changing": true, "layoutBefore": {}, "powerBeforeMilliwatts": 300000}}}}`,
		v1alpha1.GPUNodeSpec{Allocation: v1alpha1.AllocationDRA}, v1alpha1.InjectionMounts)
	if slicing := m.Records["GPU-a"].Offer.TimeSlicing; slicing == nil || slicing.Replicas != 4 {
		t.Errorf("the last good rule gives %+v", slicing)
	}
	if other := m.Records["GPU-b"]; other.Layout.String() != "7 of 1g.10gb" || !other.Changing || len(m.HostChanges()) != 2 {
		t.Errorf("the record is %+v", other)
	}
}
