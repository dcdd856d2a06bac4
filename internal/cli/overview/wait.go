package overview

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/model/findings"
)

// Waiter follows an installation until it is ready or will not become so.
type Waiter struct {
	Collect  func(context.Context) (*Overview, error)
	Interval time.Duration
	Timeout  time.Duration
	// Patience is how long a failure may stand, with nothing else changing, before waiting ends.
	Patience time.Duration
	// Progress is told of each change. A subject is a node's name, or empty for the installation.
	// Where many have come to one reason at once, the outcome is that of the first.
	Progress func(subjects []string, outcome findings.Outcome)
}

type step struct {
	subject string
	reason  v1alpha1.Reason
}

// Wait returns the last overview. Only an error in the first reading ends it early: an API server may be away for a moment.
func (w *Waiter) Wait(ctx context.Context) (*Overview, error) {
	deadline := time.Now().Add(w.Timeout)
	var latest *Overview
	var shown map[step]findings.Outcome
	var changed time.Time
	for {
		began := time.Now()
		overview, err := w.Collect(ctx)
		// A reading of thousands of nodes is work for the API server.
		pause := max(w.Interval, 2*time.Since(began))
		timedOut := !time.Now().Before(deadline)
		if err != nil && (latest == nil || timedOut) {
			return nil, err
		}
		if err == nil {
			latest = overview
			if steps := w.show(overview, shown); !maps.Equal(steps, shown) {
				shown, changed = steps, time.Now()
			}
			if overview.Ready || timedOut || overview.stuck() && time.Since(changed) >= w.Patience {
				return overview, nil
			}
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(pause):
		}
	}
}

// show reports what is new. A failure counts once for its reason, as its wording changes with every retry.
func (w *Waiter) show(overview *Overview, shown map[step]findings.Outcome) map[step]findings.Outcome {
	steps := map[step]findings.Outcome{}
	var news []step
	alike := map[v1alpha1.Reason][]string{}
	add := func(subject string, outcome findings.Outcome) {
		key := step{subject, outcome.Reason}
		if _, twice := steps[key]; twice {
			return
		}
		if before, seen := shown[key]; seen && (before == outcome || outcome.State == findings.Failed) {
			steps[key] = before
			return
		}
		steps[key] = outcome
		news, alike[key.reason] = append(news, key), append(alike[key.reason], subject)
	}
	for _, problem := range overview.Problems {
		add("", problem)
	}
	for i := range overview.Rollouts {
		add("", overview.Rollouts[i].Outcome)
	}
	for i := range overview.Nodes {
		node := &overview.Nodes[i]
		add(node.Name, node.Outcome)
		// A node that is Ready can keep the wait going with one card, or with a maintenance that is held back.
		for _, finding := range node.Findings {
			if finding.State == findings.Failed || finding.Reason == v1alpha1.ReasonMaintenanceQueued {
				add(node.Name, finding)
			}
		}
	}
	const few = 8
	for _, key := range news {
		if subjects := alike[key.reason]; len(subjects) <= few {
			w.Progress([]string{key.subject}, steps[key])
		} else if key.subject == subjects[0] {
			w.Progress(subjects, steps[key])
		}
	}
	return steps
}

// stuck reports whether what is left will not mend by waiting. A node that is down is not ours to wait for.
func (o *Overview) stuck() bool {
	if slices.ContainsFunc(o.Problems, func(p findings.Outcome) bool { return p.State == findings.Failed }) {
		return true
	}
	stuck := false
	for i := range o.Rollouts {
		if o.Rollouts[i].State == findings.Waiting {
			return false
		}
		stuck = true
	}
	for i := range o.Nodes {
		node := &o.Nodes[i]
		if node.State == findings.Waiting && node.Reason != v1alpha1.ReasonNodeNotReady {
			return false
		}
		stuck = stuck || !node.Fine()
	}
	return stuck
}
