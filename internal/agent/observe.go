package agent

import (
	"context"
	"slices"
	"time"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/base/text"
	"github.com/gpuwright/gpuwright/internal/model/findings"
	"github.com/gpuwright/gpuwright/internal/model/plan"
	"github.com/gpuwright/gpuwright/internal/node/inventory"
)

// maxWhy is the API's limit.
const maxWhy = 1024

// observe gathers a pass's facts. The only changes that it makes are those without which there would be none to gather:
// it gets the node a working driver, and prepares the host for injection.
func (a *Agent) observe(ctx context.Context, result, earlier *outcome) {
	bootID := a.Root.BootID()
	rebooted := a.state.BootID != "" && a.state.BootID != bootID
	s := inventory.Start(a.Root, inventory.Known{GPUs: a.state.GPUs, Rebooted: rebooted, Overrides: a.state.Spec.Host, Earlier: earlier.Survey})
	result.Survey = s
	a.kubelet.Store(s.Kubelet)
	rules := a.draft(s).Policy.Rules
	a.health.Follow(a.specWith(rules), bootID)

	var injection *v1alpha1.Injection
	switch {
	case a.state.Spec.Uninstall:
		a.uninstall(ctx, &result.Pass)
	case len(s.Cards) == 0: // such a node is only read: no probe runs and nothing is written there
	default:
		a.resumeOffer(ctx, s)
		s.AskRuntime(ctx, a.PodUID)
		if a.standAside(ctx, result, earlier); s.Blocker == nil {
			a.handover.GiveWay(ctx, &result.Pass)
		}
		if s.Blocker == nil {
			a.examine(ctx, result, earlier, rules, rebooted)
			injection = &result.injection.Injection
		}
	}
	a.resumable = nil
	result.Facts = s.Facts(injection)
	result.Facts.BootID, result.Facts.Faults = bootID, a.health.Faults()
	result.Facts.Driver.Ours, result.Facts.Driver.Unproven = a.driver.Loaded(), a.driver.Unproven()
	if injection != nil && !result.Again && ctx.Err() == nil {
		a.engine.Observe(ctx, &result.Pass)
		a.findHoldings(ctx, result)
		result.Facts.Holdings = a.gate.Complete(result.held, result.heldAt)
		a.addSharingFacts(result)
	} else if injection != nil {
		a.tests.Observe(ctx, &result.Pass) // after this step's plan, a new card is no longer new
	}
}

// draft plans from a survey that is not finished, to learn which cards are hidden and which CUDA can use.
func (a *Agent) draft(s *inventory.Survey) *plan.Plan {
	if a.state.Injection.Method == "" {
		return a.plan(s.Facts(nil))
	}
	return a.plan(s.Facts(&a.state.Injection.Injection))
}

// specWith is the spec with the rules that are in force.
func (a *Agent) specWith(rules []v1alpha1.GPURule) *v1alpha1.GPUNodeSpec {
	spec := a.state.Spec
	spec.GPUs = rules
	return &spec
}

// examine asks the driver and each card, tries CUDA, prepares the host for injection, takes the next step toward a driver, and tries a container.
func (a *Agent) examine(ctx context.Context, result, earlier *outcome, rules []v1alpha1.GPURule, rebooted bool) {
	s, began := result.Survey, time.Now()
	if a.driver.PointAtDriver(s); s.Blocker != nil {
		a.monitor.Stop() // our driver is coming or going
	}
	a.readKernelLog(s)
	a.driver.ClaimCards(ctx, s, a.specWith(rules))
	if a.engine.MarkBusy(s); earlier.Survey != nil && !a.driver.Unproven() {
		a.reuseAnswers(s, earlier.Survey, rules)
	}
	onlyForVMs := s.OnlyForVMs(rules)
	if !onlyForVMs {
		a.askDriver(ctx, result)
	}
	if ctx.Err() != nil {
		return
	}
	// A runtime that does not answer has not lost CDI, and the pods that use it need their spec to restart.
	if s.Runtime != nil || rebooted || a.state.Injection.Method != v1alpha1.InjectionCDI || a.state.Spec.Host.Injection == v1alpha1.InjectionMounts {
		a.state.Injection = s.ChooseInjection(a.Root)
	}
	if err := a.cdiObstacle(s); err != nil {
		a.state.Injection = inventory.PlainMounts(text.Line(err.Error(), maxWhy))
	}
	result.injection = a.state.Injection
	draft := a.draft(s)
	rules = draft.Policy.Rules
	a.passthrough.Rules = rules
	a.health.Follow(a.specWith(rules), a.Root.BootID())
	a.health.Clear(s.Cards)
	a.recordReadings(s, rules)
	if s.Blocker == nil {
		a.health.Review(s.Cards, began)
		a.followFabricManager(s, true)
		a.checkCUDA(ctx, s, draft.Devices, rebooted, a.newlyLost(s, earlier.Survey))
		a.checkFabric(s, rules)
	}
	if ctx.Err() != nil {
		return // a spec must not be withdrawn because we are stopping
	}
	result.description = s.Describe(result.injection.Method)
	if err := a.prepareInjection(result.description, result.injection); err != nil {
		s.Block(findings.New(v1alpha1.ReasonHostSetupFailed, "The agent cannot prepare the host: %v", err))
	}
	if !onlyForVMs {
		next := a.driver.Step(ctx, s, a.specWith(rules))
		result.Again, result.Soon = next.Again, next.Soon
	} else if a.driver.Loaded() {
		a.dropDriver(ctx, result, rules)
	}
	if !result.Again && s.Blocker == nil && result.description != nil {
		a.checkContainer(ctx, result, draft.Devices)
	}
}

func (a *Agent) askDriver(ctx context.Context, result *outcome) {
	s := result.Survey
	var uvmErr error
	if s.LoadedDriver != "" && s.Blocker == nil {
		uvmErr = a.prepareDriver(ctx, s)
	}
	if s.AskDriver(ctx, a.Prober); s.Driver != nil {
		result.directFailure = a.addDirectEdits(s.Driver)
	}
	// A mismatch of versions also fails modprobe, and is the better explanation.
	if uvmErr != nil {
		s.Block(inventory.Explain(uvmErr, v1alpha1.ReasonHostSetupFailed))
	}
}

// dropDriver unloads a driver of ours from a node whose cards have all gone to virtual machines. A hidden card may still have a use for it.
func (a *Agent) dropDriver(ctx context.Context, result *outcome, rules []v1alpha1.GPURule) {
	a.monitor.Stop()
	anyHidden := slices.ContainsFunc(result.Survey.Cards, func(card inventory.Card) bool { return card.HiddenBy(rules) })
	if err := a.driver.Remove(ctx, &result.Pass, anyHidden); err != nil {
		result.Survey.Blocker = findings.New(v1alpha1.ReasonHostSetupFailed, "The agent cannot unload the driver: %v", err)
	}
	result.Again = result.Again || !a.driver.Loaded()
}
