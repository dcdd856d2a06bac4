package agent

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/base/version"
	"github.com/gpuwright/gpuwright/internal/model/findings"
	"github.com/gpuwright/gpuwright/internal/node/inventory"
)

// maxSteps is more than the longest run of steps that wait for nothing: stop a driver, try the next, and go back.
const maxSteps = 16

// pass brings the host in line with the spec. It returns nil when it has nothing to say.
// What holds only between two steps is never published: the kubelet fails the pods that it has no GPU for.
func (a *Agent) pass(ctx context.Context) (result *outcome) {
	for range maxSteps {
		if result = a.surveyAndStep(ctx); result == nil || !result.again {
			return result
		}
	}
	a.requestPass()
	return nil
}

// surveyAndStep surveys the host, and takes one step.
func (a *Agent) surveyAndStep(ctx context.Context) *outcome {
	if node := a.link.Node(); node != nil && !a.specAwaitsPause(ctx, node) {
		a.state.follow(node)
	}
	if a.state.NodeUID == "" {
		return nil // without a spec we might offer a card that is to be hidden
	}
	bootID := a.Root.BootID()
	rebooted := a.state.BootID != "" && a.state.BootID != bootID

	a.settings.Follow(&a.state.Spec)
	a.health.Follow(a.specInForce(), bootID)

	earlier := cmp.Or(a.latest.Load(), &outcome{})
	s := inventory.Start(a.Root, inventory.Known{GPUs: a.state.GPUs, Rebooted: rebooted, Overrides: a.state.Spec.Host, Earlier: earlier.survey})
	result := &outcome{nodeUID: a.state.NodeUID, ownerUID: a.state.OwnerUID, survey: s, leaving: a.state.Spec.Uninstall}
	var injection *v1alpha1.Injection
	switch {
	case a.state.Spec.Uninstall:
		result.driver = a.uninstall(ctx, s)
	case len(s.Cards) == 0: // such a node is only read: no probe runs and nothing is written there
	default:
		s.AskRuntime(ctx, a.PodUID)
		if a.standAside(ctx, result, earlier); s.Blocker == nil {
			result.driver = a.giveWay(ctx, s)
		}
		if s.Blocker == nil {
			if a.driver.PointAtDriver(s); s.Blocker != nil {
				a.monitor.Stop() // our driver is coming or going
			}
			a.repair.ExcludeBusyGPUs(s)
			a.settings.ExcludeBusyGPUs(s)
			a.examine(ctx, result, earlier, rebooted)
			if ctx.Err() == nil {
				result.driver = a.driver.Step(ctx, s, a.specInForce())
			}
			injection = &result.injection.Injection
		}
	}
	if ctx.Err() != nil {
		return nil // the probes were cut short, which says nothing about the GPUs
	}
	result.report = s.Report(a.rules(), injection)
	result.report.Agent = &v1alpha1.Agent{Version: version.Version, BootID: bootID, ObservedGeneration: a.state.Generation}
	result.report.OtherPlugin = a.state.OtherPlugin
	a.health.Mark(result.report.GPUs)
	if result.again = result.driver.Again; injection != nil && !result.again {
		a.stepRepair(ctx, result)
	}
	if injection != nil && !result.again {
		a.findHoldings(ctx, result)
		a.reportStalePods(result)
	}
	if injection != nil && !result.again && !a.state.Spec.Provisional {
		a.stepSettings(ctx, result)
		result.again = a.runtime.Step(ctx, s, &a.state.Spec)
	}
	if !result.again && !result.leaving {
		a.stepHandover(result, injection != nil)
	}
	if !result.again {
		if err := a.operations.FinishPass(result.report.Blocker != nil, time.Now()); err != nil {
			result.report.Warnings = append(result.report.Warnings, *findings.New(v1alpha1.ReasonHostSetupFailed, "The agent cannot record its next step: %v", err))
		}
	}
	a.settings.Describe(&result.report)
	a.operations.Describe(&result.report)
	if result.report.Withholding() != nil {
		withhold(result.report.GPUs)
	}
	if result.provisional = a.state.Spec.Provisional; !result.leaving && !result.provisional {
		a.runtime.Serve(&a.state.Spec.Runtime.RuntimePolicy, result.description, result.report.GPUs)
	}
	a.runtime.Describe(&result.report)
	result.offer = a.offer(result, earlier)

	if injection != nil {
		a.state.GPUs, a.state.BootID, a.state.Driver = result.report.GPUs, bootID, s.LoadedDriver
		if err := errors.Join(a.state.save(a.Root), a.settings.Save()); err != nil {
			slog.Warn("the state was not saved; a restart will check the GPUs again", "err", err)
		}
		_ = a.health.Save()
	}
	result.report.HostChanges = a.hostChanges()
	a.driver.Describe(&result.report, result.driver)
	return result
}

func (a *Agent) stepRepair(ctx context.Context, result *outcome) {
	var err error
	if result.again, err = a.repair.Step(ctx, result.survey, result.report.GPUs, a.state.Spec.Maintenance); err != nil {
		result.again = false
		result.report.Warnings = append(result.report.Warnings, *findings.New(v1alpha1.ReasonHostSetupFailed, "The agent cannot record its next repair: %v", err))
	}
}

// stepSettings leaves the cards alone while the driver is being proved or changed.
func (a *Agent) stepSettings(ctx context.Context, result *outcome) {
	report := &result.report
	var err error
	if report.Blocker != nil {
		err = a.settings.Interrupt(report.Blocker)
	} else if !a.driver.Unproven() {
		if failure := a.settings.LimitPower(ctx, result.survey, report.GPUs); failure != nil {
			report.Warnings = append(report.Warnings, *failure)
		}
		err = a.settings.Step(ctx, result.survey, report.GPUs, a.gate.Complete(result.held, result.heldAt), a.state.Spec.Maintenance)
	}
	if err != nil {
		report.Warnings = append(report.Warnings, *findings.New(v1alpha1.ReasonHostSetupFailed, "The agent cannot record its next MIG change: %v", err))
	}
}

func (a *Agent) rules() []v1alpha1.GPURule { return a.settings.InForce().Rules }

// specInForce is the spec with the last rules that fitted.
func (a *Agent) specInForce() *v1alpha1.GPUNodeSpec {
	spec := a.state.Spec
	spec.GPUs = a.rules()
	return &spec
}

func withhold(gpus []v1alpha1.GPU) {
	for i := range gpus {
		if gpus[i].State == v1alpha1.GPUHealthy {
			gpus[i].State = v1alpha1.GPUWithheld
		}
	}
}

// examine asks the driver and each card, tries CUDA, and prepares the host for injection.
func (a *Agent) examine(ctx context.Context, result, earlier *outcome, rebooted bool) {
	s := result.survey
	began := time.Now()
	if earlier.survey != nil && !a.driver.Unproven() {
		a.reuseAnswers(s, earlier.survey)
	}
	var uvmErr error
	if s.LoadedDriver != "" && s.Blocker == nil {
		uvmErr = a.prepareDriver(ctx, s)
	}
	s.AskDriver(ctx, a.Prober)
	// A mismatch of versions also fails modprobe, and is the better explanation.
	if uvmErr != nil {
		s.Block(inventory.Explain(uvmErr, v1alpha1.ReasonHostSetupFailed))
	}
	if ctx.Err() != nil {
		return
	}
	// A runtime that does not answer has not lost CDI, and the pods that use it need their spec to restart.
	if s.Runtime != nil || rebooted || a.state.Injection.Method != v1alpha1.InjectionCDI || a.state.Spec.Host.Injection == v1alpha1.InjectionMounts {
		a.state.Injection = s.ChooseInjection(a.Root)
	}
	result.injection = a.state.Injection
	a.settings.SelectRules(s, &result.injection.Injection)
	a.health.Follow(a.specInForce(), a.Root.BootID())
	a.health.Clear(s.Cards)
	a.recordReadings(s)
	if s.Blocker == nil {
		a.health.Review(s.Cards, began)
		a.checkCUDA(ctx, s, rebooted, a.newlyLost(s, earlier.survey))
		a.checkFabric(s)
	}
	if ctx.Err() != nil {
		return // a spec must not be withdrawn because we are stopping
	}
	if blocker := a.settings.Blocker(&result.injection.Injection); blocker != nil {
		s.Block(blocker)
	}
	result.description = s.Describe(result.injection.Method)
	if err := a.prepareInjection(result.description, result.injection); err != nil {
		s.Block(findings.New(v1alpha1.ReasonHostSetupFailed, "The agent cannot prepare the host: %v", err))
	}
}
