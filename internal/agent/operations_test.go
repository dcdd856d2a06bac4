package agent

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/model/operation"
	"github.com/gpuwright/gpuwright/internal/node/host"
	"github.com/gpuwright/gpuwright/internal/node/probe"
)

func TestAMIGChangeThatMeetsABlockerGivesUpItsPlaceInTheBudget(t *testing.T) {
	for phase, want := range map[v1alpha1.MaintenancePhase]v1alpha1.MaintenancePhase{v1alpha1.MaintenanceDraining: "", v1alpha1.MaintenanceWorking: v1alpha1.MaintenanceFailed} {
		f := newFixture(t, 1)
		f.want("GPU-1", "cuda GPU-1, open GPU-1")
		f.Write(host.StateDir+"/"+operation.MIG.StateFile, fmt.Sprintf(
			`{"formatVersion": 1, "data": {"id": "id", "phase": %q, "indices": [0], "bootID": "first", "since": %q}}`, phase, time.Now().Format(time.RFC3339)))
		f.restart()
		f.driverErr = probe.Fail(v1alpha1.ReasonDriverVersionMismatch, "mismatch")
		if _, report := f.pass(); want == "" && report.MIGChange != nil || want != "" && !report.MIGChange.In(want) {
			t.Errorf("a change that was %s is %+v, want %q", phase, report.MIGChange, want)
		}
	}
}

func TestTheRecordOfALayoutOutlastsTheLossOfItsFile(t *testing.T) {
	const file = host.StateDir + "/settings.json"
	for name, lose := range map[string]func(*fixture){"removed": func(f *fixture) { f.Remove(file) }, "emptied": func(f *fixture) { f.Write(file, "") }} {
		f := newFixture(t, 1)
		f.Write(file, `{"formatVersion": 1, "data": {"cards": {"GPU-b": {"layout": {"enabled": true, "counts": {"1g.10gb": 7}}}}}}`)
		f.restart()
		f.setNode("uid")
		f.pass()
		lose(f)
		if f.restart(); f.agent.settings.Records.Devices["GPU-b"].Layout == nil {
			t.Errorf("with the file %s, the layout is no longer known to be ours", name)
		}
	}
}

// Released state must open in every later release, so this text never changes.
func TestSettingsFormat1(t *testing.T) {
	f := newFixture(t, 1)
	f.Write(host.StateDir+"/settings.json", `{"formatVersion": 1, "data": {"accepted": {"gpus": [{"timeSlicing": {"replicas": 4}}], "dra": false}, "cards": {"GPU-b": {
		"offer": {"mig": "Mixed"}, "layout": {"enabled": true, "counts": {"1g.10gb": 7}}, "changing": true, "layoutBefore": {}, "powerBeforeMilliwatts": 300000}}}}`)
	f.restart()
	f.setSpec(v1alpha1.GPUNodeSpec{Allocation: v1alpha1.AllocationDRA})
	_, report := f.pass()
	if slicing := report.GPUs[0].Offer.TimeSlicing; slicing == nil || slicing.Replicas != 4 {
		t.Errorf("the last good rule gives %+v", slicing)
	}
	if other := f.agent.settings.Records.Devices["GPU-b"]; other.Layout.String() != "7 of 1g.10gb" || !other.Changing || strings.Count(fmt.Sprint(report.HostChanges), "GPU-b") != 2 {
		t.Errorf("the record is %+v, with the changes %v", other, report.HostChanges)
	}
}
