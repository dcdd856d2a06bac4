//go:build e2e

package e2e

import (
	"cmp"
	"fmt"
	"maps"
	"math"
	"slices"
	"testing"
	"time"
)

// cause is a kind of fault that can cost a waiting pod its start, whatever gpuwright does. No orderly change is one.
type cause string

const (
	powerCut           cause = "power cut"
	kubeletKilled      cause = "kubelet killed"
	runtimeKilled      cause = "runtime killed"
	otherPluginRestart cause = "other plugin restarted"
	gpuFault           cause = "GPU fault"
	agentKilled        cause = "agent killed"
	// controllerDown costs nothing by itself, and lifts the limit on what another fault costs meanwhile.
	controllerDown cause = "GPU fault or killed agent while the controller was down"
)

// mostLostTo has how many pods one fault may cost, for the causes whose cost gpuwright can limit.
// For a killed agent that is one for each device, of which the campaign's policies make up to 6.
var mostLostTo = map[cause]int{gpuFault: 2, agentKilled: 6}

const (
	// A fault can hit a pod that was bound secondsToAdmit before it, and until secondsToTell after it.
	// By then the kubelet, which reports every 10 s, has told the scheduler what it has.
	secondsToAdmit = 15
	secondsToTell  = 15
	// secondsToCatchUp is how long the scheduler's and the kubelets' informers may back off after a restart of the API server.
	secondsToCatchUp = 60
	// defaultStartLimit lets the kubelet try a claim twice more, which it does every 60 to 90 s.
	defaultStartLimit = 3 * time.Minute
)

// disruption is one fault of a node, from its beginning to its end.
type disruption struct {
	node     string
	cause    cause
	from, to float64
}

// beginDisruption returns what ends it. A fault that turns out not to have struck excuses nothing.
func (h *history) beginDisruption(node string, cause cause) (end func(struck bool)) {
	// Where the other plugin serves, neither our agent nor our view of a GPU's health has a part in a pod's start.
	if _, ours := mostLostTo[cause]; ours && node == otherPluginNode {
		return func(bool) {}
	}
	d := &disruption{node, cause, uptime(), math.Inf(1)}
	h.edit(func() { h.disruptions = append(h.disruptions, d) })
	return func(struck bool) {
		h.edit(func() {
			if d.to = uptime(); !struck {
				h.disruptions = slices.DeleteFunc(h.disruptions, func(other *disruption) bool { return other == d })
			}
		})
	}
}

// disrupt deals a fault that is over when strike returns.
func (h *history) disrupt(node string, cause cause, strike func() bool) bool {
	end := h.beginDisruption(node, cause)
	struck := strike()
	end(struck)
	return struck
}

// heardBy returns when the scheduler is sure to know that a fault is over. It needs the lock.
func (h *history) heardBy(d *disruption) float64 {
	end := d.to
	for _, restart := range h.disruptions {
		if restart.node == controlPlane && restart.from <= d.to+secondsToTell {
			end = max(end, restart.to+secondsToCatchUp)
		}
	}
	return end + secondsToTell
}

func (h *history) canHaveHit(d *disruption, job *jobHistory) bool {
	endedBefore, before := job.ended > 0 && job.ended < d.from, float64(secondsToAdmit)
	// A kubelet that starts admits its pods again, and rejects each that does not run yet, however long that has been starting.
	// A runtime that is killed likewise fails the container that it was making.
	if d.cause == powerCut || d.cause == kubeletKilled || d.cause == runtimeKilled {
		before = defaultStartLimit.Seconds()
	}
	return (d.node == job.node || d.cause == controllerDown) && !endedBefore && d.from-before <= job.bound && job.bound <= h.heardBy(d)
}

// overdue needs the lock.
func (h *history) overdue(job *jobHistory) bool {
	return job.bound > 0 && cmp.Or(job.dismissed, uptime())-job.bound > h.startLimit.Seconds()
}

// checkStarts judges each job that was bound and has no record, so never ran. It returns those that are excused, by cause, and needs the lock.
func (h *history) checkStarts(records map[string]*record) (excused map[cause][]string) {
	excused = map[cause][]string{}
	cost := map[*disruption]int{}
	for _, name := range slices.SortedFunc(maps.Keys(h.jobs), func(a, b string) int { return cmp.Compare(h.jobs[a].bound, h.jobs[b].bound) }) {
		job := h.jobs[name]
		if records[name] != nil || job.bound == 0 || job.ended == 0 && !h.overdue(job) {
			continue
		}
		what := fmt.Sprintf("%s for %s, bound at %.0f: %s", name, job.resource, job.bound, cmp.Or(job.how, "still waiting, with "+job.waitingFor))
		if d := h.excuseFor(job, cost); d != nil {
			cost[d]++
			excused[d.cause] = append(excused[d.cause], what)
		} else {
			h.breach(neverStarted, "%s", what)
		}
	}
	return excused
}

// excuseFor prefers a fault whose cost has no limit, so that the limits count only what nothing else explains.
func (h *history) excuseFor(job *jobHistory, cost map[*disruption]int) (found *disruption) {
	var unguarded *disruption
	overLimit := false
	for _, d := range h.disruptions {
		switch most, limited := mostLostTo[d.cause]; {
		case !h.canHaveHit(d, job):
		case d.cause == controllerDown:
			unguarded = d
		case !limited:
			return d
		case cost[d] >= most:
			overLimit = true
		case found == nil:
			found = d
		}
	}
	if found == nil && overLimit {
		return unguarded
	}
	return found
}

// awaitStarts gives each job that is bound by now its full time to start.
func (c *campaign) awaitStarts() {
	now := uptime()
	eventually(c.t, func() (err error) {
		c.edit(func() {
			for name, job := range c.jobs {
				if job.bound > 0 && job.bound < now && cmp.Or(job.running, job.ended, job.dismissed) == 0 && !c.overdue(job) {
					err = fmt.Errorf("%s has yet to start", name)
				}
			}
		})
		return err
	})
}

func TestCampaignExcusesFewPodsThatNeverStart(t *testing.T) {
	const at, apiServer = 1000, cause("API server")
	rejected := func(count int, bound, ended float64) []jobHistory {
		return slices.Repeat([]jobHistory{{node: "a", bound: bound, ended: ended}}, count)
	}
	for name, c := range map[string]struct {
		causes   []cause
		jobs     []jobHistory
		breaches int
	}{
		"with no fault":                 {nil, rejected(1, at, at+1), 1},
		"never bound":                   {nil, []jobHistory{{node: "a", dismissed: at}}, 0},
		"deleted as it was starting":    {nil, []jobHistory{{node: "a", bound: at, dismissed: at + 2}}, 0},
		"waiting past the limit":        {nil, []jobHistory{{node: "a", bound: at, dismissed: at + 200}}, 1},
		"bound just before a cut":       {[]cause{powerCut}, rejected(9, at-2, at+9), 0},
		"bound long before a cut":       {[]cause{powerCut}, rejected(1, at-200, at+9), 1},
		"still starting at a cut":       {[]cause{powerCut}, rejected(1, at-20, at+9), 0},
		"bound long before a fault":     {[]cause{gpuFault}, rejected(1, at-20, at+9), 1},
		"rejected before a cut":         {[]cause{powerCut}, rejected(1, at-2, at-1), 1},
		"bound long after a cut":        {[]cause{powerCut}, rejected(1, at+20, at+21), 1},
		"on another node":               {[]cause{powerCut}, []jobHistory{{node: "b", bound: at, ended: at + 1}}, 1},
		"three for a GPU fault":         {[]cause{gpuFault}, rejected(3, at, at+1), 1},
		"five for two GPU faults":       {[]cause{gpuFault, gpuFault}, rejected(5, at, at+1), 1},
		"seven for a killed agent":      {[]cause{agentKilled}, rejected(7, at, at+1), 1},
		"the controller alone":          {[]cause{controllerDown}, rejected(1, at, at+1), 1},
		"the API server alone":          {[]cause{apiServer}, rejected(1, at+40, at+41), 1},
		"a fault that is heard of late": {[]cause{gpuFault, apiServer}, rejected(5, at+40, at+41), 0},
		"but not that late":             {[]cause{gpuFault, apiServer}, rejected(1, at+90, at+91), 1},
		"a fault with no controller":    {[]cause{gpuFault, controllerDown}, rejected(5, at, at+1), 0},
		"a GPU fault and the kubelet":   {[]cause{gpuFault, kubeletKilled}, rejected(5, at, at+1), 0},
	} {
		h := newHistory()
		for _, cause := range c.causes {
			d := &disruption{"a", cause, at, at + 1}
			if cause == apiServer {
				d.node, d.cause = controlPlane, controllerDown
			}
			h.disruptions = append(h.disruptions, d)
		}
		for i := range c.jobs {
			h.jobs[fmt.Sprint(i)] = &c.jobs[i]
		}
		if h.checkStarts(nil); len(h.found) != c.breaches {
			t.Errorf("%s: want %d breaches, got %q", name, c.breaches, h.found)
		}
	}
}
