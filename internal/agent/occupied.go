package agent

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/model/facts"
)

const (
	// steadyAfter is how long a pod has to stay on a device that is out of service before that device counts as allocatable again.
	steadyAfter = 10 * time.Second
	// steadyAfterChange is the same for a device that a planned change has taken. The end of its pod costs queued ones
	// if the controller is away just then, so it first waits out a default drain: a Job's minute, and the time to exit.
	steadyAfterChange = 2 * time.Minute
	// exitPoll is well below the time that the kubelet takes from a container's exit to the end of its pod.
	exitPoll = 20 * time.Millisecond
)

// occupant is a pod on a device that is out of service.
type occupant struct {
	facts.Holding
	// since is when the pod was first found with these processes.
	since     time.Time
	processes []int
}

// followOccupied keeps a pod on a bad GPU from costing a good one; see deviceplugin.Offer.Occupied. When that pod ends the scheduler
// has a place that the kubelet cannot fill, so the device is taken off the list as soon as any container of the pod exits.
func (a *Agent) followOccupied(ctx context.Context) {
	var occupants []occupant
	var candidates facts.Holdings
	var scanned time.Time
	for {
		var again <-chan time.Time
		if len(occupants) > 0 {
			again = time.After(exitPoll)
		} else if len(candidates) > 0 {
			again = time.After(steadyAfter)
		}
		changed := false
		select {
		case <-ctx.Done():
			return
		case <-again:
		case <-a.shownChanged:
			before := candidates
			candidates = a.heldOutOfService()
			changed = !slices.Equal(before, candidates)
		}

		found := len(occupants)
		occupants = slices.DeleteFunc(occupants, func(one occupant) bool {
			return !slices.Contains(candidates, one.Holding) || slices.ContainsFunc(one.processes, func(pid int) bool { return a.Root.Started(pid) == 0 })
		})
		if a.countSteady(occupants); len(occupants) < found {
			a.requestPass()
		} else if len(candidates) > 0 && (changed || time.Since(scanned) >= steadyAfter) {
			occupants, scanned = a.findOccupants(ctx, candidates, occupants), time.Now()
		}
	}
}

// heldOutOfService returns the device plugins' holdings on cards that are not offered.
func (a *Agent) heldOutOfService() (held facts.Holdings) {
	latest, report := a.latest.Load(), a.shown.Load()
	for i := range report.GPUs {
		if report.GPUs[i].State != v1alpha1.GPUHealthy {
			held = append(held, latest.held.Of(&report.GPUs[i])...)
		}
	}
	held = slices.DeleteFunc(held, func(one facts.Holding) bool { return one.Resource == v1alpha1.DRADriver || one.Anywhere })
	slices.SortFunc(held, func(a, b facts.Holding) int { return strings.Compare(a.ID, b.ID) })
	return held
}

// findOccupants leaves out a pod whose processes cannot be found, since its end would not be noticed in time.
func (a *Agent) findOccupants(ctx context.Context, candidates facts.Holdings, known []occupant) (occupants []occupant) {
	runtime := a.latest.Load().Survey.Runtime
	if runtime == nil {
		return nil
	}
	processes, _ := runtime.MainProcesses(ctx, a.Root)
	for _, held := range candidates {
		one := occupant{held, time.Now(), processes[held.Pod]}
		if at := slices.IndexFunc(known, func(old occupant) bool { return old.Holding == held }); at >= 0 {
			one.since, one.processes = known[at].since, slices.Compact(slices.Sorted(slices.Values(append(one.processes, known[at].processes...))))
		}
		if len(one.processes) > 0 {
			occupants = append(occupants, one)
		}
	}
	return occupants
}

func (a *Agent) countSteady(occupants []occupant) {
	var steady facts.Holdings
	report := a.shown.Load()
	for _, one := range occupants {
		if time.Since(one.since) >= timeToSteady(one.Holding, report) {
			steady = append(steady, one.Holding)
		}
	}
	if before := a.occupied.Swap(&steady); !slices.Equal(*before, steady) {
		a.show()
	}
}

func timeToSteady(held facts.Holding, report *v1alpha1.Report) time.Duration {
	for i := range report.GPUs {
		gpu := &report.GPUs[i]
		if (gpu.State == v1alpha1.GPUWithheld || gpu.State == v1alpha1.GPUHidden) && len(facts.Holdings{held}.Of(gpu)) > 0 {
			return steadyAfterChange
		}
	}
	return steadyAfter
}
