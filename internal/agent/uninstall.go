package agent

import (
	"cmp"
	"context"
	"errors"
	"path"
	"slices"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/agent/engine"
	"github.com/gpuwright/gpuwright/internal/agent/publish/deviceplugin"
	"github.com/gpuwright/gpuwright/internal/model/facts"
	"github.com/gpuwright/gpuwright/internal/model/findings"
	"github.com/gpuwright/gpuwright/internal/node/host"
	"github.com/gpuwright/gpuwright/internal/node/inventory"
	"github.com/gpuwright/gpuwright/internal/node/kubelet"
)

// uninstall stops offering GPUs and undoes our changes to the host. The report then lists what is left.
func (a *Agent) uninstall(ctx context.Context, pass *engine.Pass) {
	s := pass.Survey
	// First, so that no pod is given a GPU after we have found them all idle.
	if latest := a.latest.Load(); latest != nil {
		withdrawn := *latest
		withdrawn.offer, withdrawn.Spec = deviceplugin.Offer{}, new(a.state.Spec)
		a.publish(&withdrawn)
	}
	a.monitor.Stop()
	a.tests.Forget()
	a.engine.Forget()
	runtimeLeft := a.runtime.Remove(ctx, s, a.PodUID)
	if runtimeLeft != nil && runtimeLeft.Reason == v1alpha1.ReasonChangingRuntime {
		s.Blocker = runtimeLeft
		return
	}
	a.mps.Sync(ctx, nil, mpsNode(s))
	leftToVMs := a.undoPassthrough(ctx, s)
	a.undoSettings(ctx, s)
	a.health.Forget()
	a.state.GPUs, a.state.BootID = nil, ""

	ctx, cancel := context.WithTimeout(ctx, modprobeTimeout)
	defer cancel()
	assigned := s.Kubelet.GPUsAssigned(ctx, s.Runtime) || a.runtime.HandlerUsed()
	s.Blocker = nil
	err := a.driver.Remove(ctx, pass, assigned)
	keep, keepErr := a.settings.KeepRecords()
	switch err = errors.Join(err, keepErr); {
	case err != nil:
	case s.Blocker != nil: // our driver is still stopping
		return
	case a.driver.Loaded():
		err = a.journal.UndoFiles()
	default:
		err = a.journal.Undo(ctx, assigned || leftToVMs, keep...)
	}
	s.Blocker = cmp.Or(runtimeLeft, findings.New(v1alpha1.ReasonUninstalling, "The agent has stopped offering the GPUs and has undone its changes"))
	if err != nil {
		s.Blocker = findings.New(v1alpha1.ReasonHostSetupFailed, "The agent cannot undo its changes: %v", err)
	}
}

// undoPassthrough reports whether a card has to stay on VFIO.
func (a *Agent) undoPassthrough(ctx context.Context, s *inventory.Survey) (left bool) {
	defer func() { a.settings.Records.ForVMs = nil }()
	return a.passthrough.Undo(ctx, s.Cards, func() (held facts.Holdings) {
		assignments, err := s.Kubelet.Assignments(ctx, s.Runtime)
		if errors.Is(err, kubelet.ErrAssignmentsUnknown) {
			held = append(held, facts.UnknownHolding)
		}
		for _, one := range assignments {
			held = append(held, facts.Holding{Resource: one.Resource, ID: one.ID, Pod: one.PodName()})
		}
		return held
	})
}

// undoSettings comes before the driver goes. The records stay in memory, so that the report names what is left.
func (a *Agent) undoSettings(ctx context.Context, s *inventory.Survey) {
	latest := a.latest.Load()
	if len(a.settings.HostChanges()) == 0 || s.LoadedDriver == "" {
		return
	}
	asked := &outcome{}
	asked.Survey = inventory.Start(a.Root, inventory.Known{Overrides: a.state.Spec.Host, Earlier: cmp.Or(latest, &outcome{}).Survey})
	asked.Survey.AskRuntime(ctx, a.PodUID)
	a.driver.PointAtDriver(asked.Survey)
	asked.Survey.AskDriver(ctx, a.Prober)
	a.findHoldings(ctx, asked)
	a.settings.Undo(ctx, asked.Survey, asked.held)
}

// maxHostChanges is the API's limit, less the driver's two.
const maxHostChanges = 254

func (a *Agent) hostChanges() (changes []v1alpha1.HostChange) {
	if a.Root.Exists(host.StateDir) {
		changes = append(changes, v1alpha1.HostChange{Kind: string(host.ChangeDir), Target: host.StateDir})
	}
	changes = append(changes, a.settings.HostChanges()...)
	changes = append(changes, a.mps.HostChanges()...)
	changes = append(changes, a.runtime.HostChanges()...)
	for _, change := range a.journal.Changes() {
		listed := v1alpha1.HostChange{Kind: string(change.Kind), Target: change.Target, UntilReboot: change.BootID != ""}
		// Each GPU and MIG device has several links, which would crowd out the changes that outlast a reboot.
		if change.Kind == host.ChangeLink {
			listed.Target = path.Dir(change.Target)
		}
		if change.Target != host.StateDir && len(changes) < maxHostChanges && !slices.Contains(changes, listed) {
			changes = append(changes, listed)
		}
	}
	return changes
}
