package agent

import (
	"context"
	"log/slog"
	"slices"
	"time"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/agent/metrics"
	"github.com/gpuwright/gpuwright/internal/agent/monitor"
	"github.com/gpuwright/gpuwright/internal/node/inventory"
	"github.com/gpuwright/gpuwright/internal/node/probe"
)

const (
	// fullProbePeriod is for what no reading shows, such as a card's clique.
	fullProbePeriod = time.Hour
	// usagePause lets the readings of all cards come in.
	usagePause = 100 * time.Millisecond
)

// watchPlan has the cards that are in service, and those whose memory shares are still in use.
func (o *outcome) watchPlan() monitor.Plan {
	plan := monitor.Plan{Driver: o.Survey.LoadedDriver, Place: o.Survey.DriverPlace, Period: probe.Period, Minors: map[string]int{}}
	if o.hasShares {
		plan.Period = probe.SharePeriod
	}
	for i := range o.Plan.Devices {
		if d := &o.Plan.Devices[i]; d.Watchable() || d.NeedsEnforcement() {
			plan.Minors[d.PCIAddress] = o.Survey.Cards[i].Probed.Minor
		}
	}
	return plan
}

// hear withdraws a faulty card at once, whatever the loop is waiting for.
func (a *Agent) hear(notice probe.Notice) {
	latest := a.latest.Load()
	at := slices.IndexFunc(latest.Survey.Cards, func(card inventory.Card) bool { return card.PCIAddress == notice.PCIAddress })
	if at < 0 || latest.report.BlockedBy(v1alpha1.ReasonUninstalling) {
		return
	}
	// The driver asks so on every card when one is lost. The watch tells of a loss first, but only a pass finds one outside it.
	if notice.Reading.AsksForReboot() && !a.health.KnowsOfLoss() &&
		slices.ContainsFunc(latest.Survey.Cards, func(card inventory.Card) bool { return !a.monitor.Holds(card.PCIAddress) }) {
		a.requestPass()
		return
	}
	card := &latest.Survey.Cards[at]
	if notice.Failure != nil && notice.Failure.Reason == v1alpha1.ReasonGPUUnresponsive {
		a.Prober.NoteHang(card.PCIAddress)
	}
	logged := false
	if notice.XID != 0 {
		a.mps.Doubt()
		logged = a.readKernelLog(latest.Survey) // which has this XID too, and must not bring it up again after a recovery
	}
	if a.health.CastsDoubt(notice.XID) {
		a.doubted.Store(card.UUID, true)
		a.requestPass()
	}
	changed := a.health.Hear(&card.GPU, notice) || logged
	if changed {
		a.show()
		_ = a.health.Save()
	}
	if changed || notice.Reading != nil && card.Probed != nil && notice.Reading.Modes != card.Probed.Modes {
		a.requestPass()
	}
	signal(a.usageDue)
	signal(a.enforcementDue)
}

// reuseAnswers spares cards the probe. Opening a hidden one could disturb its real user,
// and the watch tells of any change to a proven one.
func (a *Agent) reuseAnswers(s, earlier *inventory.Survey, rules []v1alpha1.GPURule) {
	// An order of a test decides once which cards are free, and an earlier reading may list a process that has ended.
	if time.Since(a.probedAll) > fullProbePeriod || a.tests.IsNew(a.state.Spec.Test) {
		a.probedAll = time.Now()
	}
	readings := make([]monitor.Latest, len(s.Cards))
	for i := range s.Cards {
		readings[i] = a.monitor.Of(s.Cards[i].PCIAddress)
	}
	if !a.health.KnowsOfLoss() && slices.ContainsFunc(readings, monitor.Latest.AsksForReboot) {
		return // any of them may be lost, a hidden one too
	}
	for i := range s.Cards {
		card := &s.Cards[i]
		at := slices.IndexFunc(earlier.Cards, func(old inventory.Card) bool { return old.PCIAddress == card.PCIAddress && old.Probed != nil })
		if at < 0 || !card.MayBeProbed() {
			continue
		}
		old, latest := &earlier.Cards[at], readings[i]
		if old.MIGMode && card.RuleOf(rules).MIGLayout == v1alpha1.MIGLayoutOnDemand {
			continue // the agent changes its devices sooner than the watch tells of that
		}
		// No event tells of a recovery, so a reading with a fault may be older than the probe that ended it.
		watched := latest.Watched() && latest.After(a.probedAll) && a.monitor.Holds(card.PCIAddress) && latest.Modes == old.Probed.Modes &&
			old.CUDACheck == v1alpha1.CUDACheckPassed && !a.health.Out(&card.GPU) && !a.health.WouldFault(&card.GPU, latest.Reading)
		if (watched || card.HiddenBy(rules)) && earlier.StillTrue(a.Root, []string{old.UUID}) {
			if card.Probed = new(*old.Probed); watched {
				card.Probed.Reading, card.Probed.InUse = *latest.Reading, len(latest.Processes) > 0
			}
		}
	}
}

// recordReadings gives metrics to the cards that are not watched.
func (a *Agent) recordReadings(s *inventory.Survey, rules []v1alpha1.GPURule) {
	for i := range s.Cards {
		card := &s.Cards[i]
		switch {
		case card.Probed == nil || card.HiddenBy(rules):
			a.monitor.Record(card.PCIAddress, nil)
		case !a.monitor.Holds(card.PCIAddress) || !a.monitor.Of(card.PCIAddress).Watched():
			a.monitor.Record(card.PCIAddress, &card.Probed.Reading)
		}
	}
}

// followUsage keeps up with who uses the GPUs, so that no scrape has to ask.
func (a *Agent) followUsage(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-a.usageDue:
		}
		<-time.After(usagePause)
		select {
		case <-a.usageDue:
		default:
		}
		s := a.latest.Load().Survey
		if len(s.Cards) == 0 {
			continue
		}
		current := a.usage.Load().Next(ctx, a.Root, s, func(pciAddress string) *probe.Reading { return a.monitor.Of(pciAddress).Reading }, time.Now())
		if len(a.Metrics.PodLabels) > 0 {
			current.FindPodLabels(ctx, a.Root, s.Runtime, a.usage.Load())
		}
		if gpuNode := a.link.Node(); gpuNode != nil && !gpuNode.Spec.Uninstall { // an uninstall removes the directory
			if err := a.idle.Save(current, time.Now()); err != nil {
				slog.Debug("the idle times are not saved", "err", err)
			}
		}
		if a.usage.Store(current); a.health.Address(current.RecentPods) {
			_ = a.health.Save() // first, as a reboot may follow the report at once
			a.show()
		}
	}
}

// Snapshot returns what the agent has in memory, for a scrape.
func (a *Agent) Snapshot() metrics.Snapshot {
	snapshot := metrics.Snapshot{Options: a.Metrics, Node: a.link.name, Report: a.shown.Load(), Usage: a.usage.Load(), Of: a.monitor.Of, Now: time.Now()}
	if node := a.link.Node(); node != nil {
		snapshot.Conditions = node.Status.Conditions
	}
	return snapshot
}

// History returns what has happened to the node's cards.
func (a *Agent) History() []v1alpha1.HistoryEntry { return a.health.History() }
