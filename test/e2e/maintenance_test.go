//go:build e2e

package e2e

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
)

// These tests make MIG changes, as the quickest kind of maintenance. The table tests of the budget cover every kind.
const splitAll = "gpus: [{mig: {3g.40gb: 2}}]"

func awaitDue(t *testing.T, node string, reason v1alpha1.Reason, words ...string) {
	t.Helper()
	awaitCondition(t, node, v1alpha1.ConditionMaintenanceDue, reason, words...)
}

func TestSharingMaintenanceStartsOnlyWhenTheAdminAllows(t *testing.T) {
	requireInstalled(t)
	pod := start(t, workload(h100, "latest", 1, job))
	closed := fmt.Sprintf("windows: [{schedule: '0 %d * * *', duration: 1h}]", (time.Now().UTC().Hour()+12)%24)
	setPolicy(t, h100, splitAll+", maintenance: {drain: Wait, "+closed+"}")
	awaitDue(t, h100, v1alpha1.ReasonMaintenanceQueued, "the window that opens on")

	wantText(t, run(t, "gpuwright", "maintenance", "start", h100), "the MIG change")
	awaitDue(t, h100, v1alpha1.ReasonDraining, "to end", pod.Name)
	awaitOffer(t, h100, counts{})
	awaitReason(t, h100, v1alpha1.ReasonDraining, pod.Name)
	run(t, "gpuwright", "maintenance", "cancel", "--all")
	awaitDue(t, h100, v1alpha1.ReasonMaintenanceQueued, "is canceled")
	awaitOffer(t, h100, counts{whole: 2})

	// The pause has no drain of its own, and must not turn a wait into an eviction.
	run(t, "gpuwright", "maintenance", "start", h100)
	awaitDue(t, h100, v1alpha1.ReasonDraining, pod.Name)
	run(t, "gpuwright", "maintenance", "pause")
	resume := until(t, func() { run(t, "gpuwright", "maintenance", "resume") })
	awaitDue(t, h100, v1alpha1.ReasonMaintenanceQueued, "is paused by policy gpuwright-pause")
	wantText(t, run(t, "gpuwright", "maintenance", "start", h100), "is paused now")
	wantText(t, run(t, "gpuwright", "preview"), "Changes the MIG layout of GPUs 0, 1 to ", "is paused")
	awaitOffer(t, h100, counts{whole: 2})
	wantUndisturbed(t, pod)
	remove(t, pod)
	resume()
	awaitOffer(t, h100, counts{half: 4})

	// The request was for that change alone.
	setPolicy(t, h100, "maintenance: {start: OnRequest}")
	awaitDue(t, h100, v1alpha1.ReasonMaintenanceQueued, "only on request")
	setPolicy(t, h100, "maintenance: {windows: [{schedule: '* * * * *', duration: 1h, timeZone: Mars/Olympus}]}")
	awaitPolicy(t, h100, v1alpha1.ReasonInvalidWindow)
	awaitOffer(t, h100, counts{half: 4})
	setPolicy(t, h100, "maintenance: {windows: [{schedule: '* * * * *', duration: 1h, timeZone: Asia/Tokyo}]}")
	awaitOffer(t, h100, counts{whole: 2})
}

func TestSharingMaintenanceGivesUpABlockedDrainAndTriesAgain(t *testing.T) {
	requireInstalled(t)
	guarded, other := start(t, workload(a100, "latest", 1, job)), start(t, workload(a100, "latest", 1, job))
	lift := protect(t, guarded)
	const both = "{nodeSelector: {matchExpressions: [{key: kubernetes.io/hostname, operator: In, values: [%s, %s]}]}, %s, maintenance: {%s}}"
	spec := func(maintenance string) string { return fmt.Sprintf(both, a100, h100, splitAll, maintenance) }
	preview := try(t, policyYAML("both", spec("")), "gpuwright", "preview", "-f", "-")
	wantText(t, preview.stdout, "2 of 3 GPU nodes", "disruption budget "+guarded.Name)
	applyPolicy(t, "both", spec("paused: true"))
	awaitDue(t, a100, v1alpha1.ReasonMaintenanceQueued, "is paused")
	awaitDue(t, h100, v1alpha1.ReasonMaintenanceQueued, "is paused")

	applyPolicy(t, "both", spec("evictAfter: 1s, drainTimeout: 1h"))
	awaitDue(t, a100, v1alpha1.ReasonDraining, guarded.Name, "disruption budget")
	awaitDue(t, h100, v1alpha1.ReasonMaintenanceQueued, "waits for "+a100)
	applyPolicy(t, "both", spec("evictAfter: 1s, drainTimeout: 20s"))
	awaitDue(t, a100, v1alpha1.ReasonDrainDeferred, guarded.Name, "disruption budget")
	awaitOffer(t, a100, counts{whole: 2})
	awaitOffer(t, h100, counts{half: 4})
	wantUndisturbed(t, guarded)
	wantUndisturbed(t, other)

	applyPolicy(t, "both", spec("evictAfter: 1s"))
	lift()
	awaitGone(t, guarded)
	awaitOffer(t, a100, counts{half: 4})
	awaitPolicy(t, "both", v1alpha1.ReasonPolicyAccepted)
}

func TestSharingMIGThatAnUninstallHadToLeaveGoesWithTheNext(t *testing.T) {
	requireInstalled(t)
	setPolicy(t, h100, splitAll)
	awaitOffer(t, h100, counts{half: 4})
	pod := start(t, requesting(h100, half, 1, job))
	if got := try(t, "", "gpuwright", "uninstall", "--force"); got.code != 1 || !strings.Contains(got.stdout, "install and uninstall again") {
		t.Errorf("the uninstall does not say what is left: %s", got)
	}
	wantUndisturbed(t, pod)
	remove(t, pod)
	requireInstalled(t)
	run(t, "gpuwright", "uninstall")
	for _, gpu := range hardware(t, h100).GPUs {
		if gpu.MIG.Enabled {
			t.Errorf("MIG is still on for %s", gpu.UUID)
		}
	}
	wantClean(t, h100)
}
