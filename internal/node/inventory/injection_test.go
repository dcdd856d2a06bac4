package inventory

import (
	"strings"
	"testing"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/node/cri"
	"github.com/gpuwright/gpuwright/internal/node/host/hosttest"
	"github.com/gpuwright/gpuwright/internal/node/kubelet"
)

func TestPlainMountsAreTheAnswerToEveryDoubt(t *testing.T) {
	h := hosttest.New(t)
	withCDI := &cri.Runtime{CDIDir: "/run/cdi", CDINote: "CDI is on"}
	for why, runtime := range map[string]*cri.Runtime{"could not be asked": nil, "CDI is off": {CDINote: "CDI is off"}, "no ldconfig": withCDI} {
		got := (&Survey{Runtime: runtime}).ChooseInjection(h.Root)
		if got.Method != v1alpha1.InjectionMounts || !strings.Contains(got.Why, why) || len(got.Limitations) == 0 {
			t.Errorf("got %+v, want plain mounts because %s", got, why)
		}
	}
	h.Write("/sbin/ldconfig", "")
	if got := (&Survey{Runtime: withCDI}).ChooseInjection(h.Root); got.Method != v1alpha1.InjectionCDI || got.SpecPath != "/run/cdi/gpuwright.json" {
		t.Errorf("got %+v, want CDI", got)
	}
}

func TestADefaultNVIDIARuntimeIsAWarning(t *testing.T) {
	report := (&Survey{Kubelet: &kubelet.Kubelet{}, Runtime: &cri.Runtime{NVIDIAHandler: "nvidia"}}).DefaultReport(nil)
	if len(report.Warnings) != 1 || report.Warnings[0].Reason != v1alpha1.ReasonIsolationNotEnforced || report.Blocker != nil {
		t.Errorf("the report is %+v", report)
	}
}

func TestAnOldCardIsToldItsLastDriverBranch(t *testing.T) {
	for id, want := range map[string]string{"102d": "after 470", "1db4": "after 580", "1eb8": "", "": ""} {
		s := &Survey{Cards: []Card{{GPU: v1alpha1.GPU{PCIDeviceID: id}}}}
		if s.Block(&v1alpha1.Finding{Reason: v1alpha1.ReasonDriverNotInstalled}); !strings.Contains(s.Blocker.Evidence, want) || want == "" && s.Blocker.Evidence != "" {
			t.Errorf("%s gives %q, want %q", id, s.Blocker.Evidence, want)
		}
	}
}
