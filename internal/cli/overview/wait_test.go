package overview

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/model/findings"
)

func with(evidence string, reasons ...v1alpha1.Reason) *Overview {
	overview := &Overview{Ready: true}
	for i, reason := range reasons {
		node := Node{Name: string(rune('a' + i)), Outcome: findings.Explain(findings.New(reason, "%s", evidence))}
		overview.Nodes, overview.Ready = append(overview.Nodes, node), overview.Ready && node.Fine()
	}
	return overview
}

func TestWhenWaitingEnds(t *testing.T) {
	const ready, waiting, failed = v1alpha1.ReasonGPUsReady, v1alpha1.ReasonWaitingForAgent, v1alpha1.ReasonImagePullFailed
	until := func(second int, before, after *Overview) func(int) *Overview {
		return func(now int) *Overview {
			if now < second {
				return before
			}
			return after
		}
	}
	oneCardFails := with("", ready)
	oneCardFails.Ready, oneCardFails.Nodes[0].Findings = false, []findings.Outcome{findings.Explain(findings.New(v1alpha1.ReasonPassthroughImpossible, "no IOMMU"))}
	windowClosed := with("", ready)
	windowClosed.Ready, windowClosed.Nodes[0].Findings = false, []findings.Outcome{findings.Explain(findings.New(v1alpha1.ReasonMaintenanceQueued, "a window"))}
	for name, test := range map[string]struct {
		at             func(second int) *Overview
		seconds, lines int
	}{
		"ready":                          {until(3, with("", waiting), with("", ready)), 3, 2},
		"a failure that mends":           {until(5, with("", failed), with("", ready)), 5, 2},
		"a failure in changing words":    {func(now int) *Overview { return with(time.Duration(now).String(), failed) }, 10, 1},
		"a failure beside a slow node":   {until(30, with("", failed, waiting), with("", failed, ready)), 40, 3},
		"many nodes at once":             {until(3, with("", slices.Repeat([]v1alpha1.Reason{waiting}, 20)...), with("", slices.Repeat([]v1alpha1.Reason{ready}, 20)...)), 3, 2},
		"a ready node's failed card":     {until(0, nil, oneCardFails), 10, 2},
		"a closed window":                {until(0, nil, windowClosed), 60, 2},
		"a node that is down":            {until(0, nil, with("", ready, v1alpha1.ReasonNodeNotReady)), 10, 2},
		"a node that never comes":        {until(0, nil, with("", waiting)), 60, 1},
		"the API server is briefly away": {func(now int) *Overview { return map[int]*Overview{0: with("", waiting), 4: with("", ready)}[now] }, 4, 2},
	} {
		synctest.Test(t, func(t *testing.T) {
			start, lines := time.Now(), 0
			seconds := func() int { return int(time.Since(start).Seconds()) }
			waiter := Waiter{
				Interval: time.Second, Patience: 10 * time.Second, Timeout: time.Minute,
				Progress: func([]string, findings.Outcome) { lines++ },
				Collect: func(context.Context) (*Overview, error) {
					if overview := test.at(seconds()); overview != nil {
						return overview, nil
					}
					return nil, errors.New("connection refused")
				},
			}
			if _, err := waiter.Wait(t.Context()); err != nil || seconds() != test.seconds || lines != test.lines {
				t.Errorf("%s: ended after %d s and %d lines (%v), want %d and %d", name, seconds(), lines, err, test.seconds, test.lines)
			}
		})
	}
}
