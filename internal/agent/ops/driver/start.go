package driver

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/model/driverimage"
	"github.com/gpuwright/gpuwright/internal/model/findings"
	"github.com/gpuwright/gpuwright/internal/node/drivercache"
	"github.com/gpuwright/gpuwright/internal/node/manageddriver"
)

const (
	buildTimeout = 30 * time.Minute
	firstBackoff = 15 * time.Second
	maxBackoff   = 15 * time.Minute
)

// start loads a driver, or brings back the files of one whose modules are still loaded.
func (t *step) start(wanted *v1alpha1.DriverBuild) error {
	// Hidden cards are no reason to load a driver, but a maintenance that has begun has to end.
	if t.state.Load == nil && (t.spec.Driver.Mode == v1alpha1.DriverModeHost || !t.hasFreeCard() && !t.maintenance.Working(t.spec.Driver.Change)) {
		return nil
	}
	if wanted != nil && t.cached(&wanted.DriverChoice) {
		return t.begin(manageddriver.Load{Choice: wanted.DriverChoice, Entry: t.cache.EntryFor(&wanted.DriverChoice)})
	}
	if wanted == nil || !t.runnable(wanted) {
		t.block(v1alpha1.ReasonWaitingForDriverPod, "Waiting for the controller to choose a driver image")
		return nil
	}
	if refusal := t.refusal(wanted); refusal != nil {
		t.survey.Blocker = refusal
		return nil
	}

	t.pods = appendOnce(t.pods, wanted.Pod)
	t.block(v1alpha1.ReasonWaitingForDriverPod, "Waiting for the pod that builds driver %s to start", wanted.Version)
	if last := t.lastFailure(wanted.Pod); last != nil {
		if t.survey.Blocker = &last.Finding; t.now.Before(last.RetryAt) {
			t.Soon = last.RetryAt.Sub(t.now)
			return nil
		}
	}
	gate := manageddriver.GateOf(t.root, wanted.Pod)
	if !gate.Waiting() {
		return nil
	}
	if t.root.Locked(driverimage.LockFile) {
		t.block(v1alpha1.ReasonDriverBusy, "Another driver container runs on the node, and has locked %s", driverimage.LockFile)
		return nil
	}
	if err := gate.Reset(); err != nil {
		return err
	}
	return t.begin(manageddriver.Load{Choice: wanted.DriverChoice, Pod: wanted.Pod, LackedModules: len(driverimage.MissingFabricModules(t.root.ModuleLoaded)) > 0})
}

// begin only records a load. The next step acts on the record, as it would after a kill.
func (t *step) begin(next manageddriver.Load) error {
	slog.Info("loading a driver", "version", next.Choice.Version, "pod", next.Pod, "cacheEntry", next.Entry)
	if earlier := t.state.Load; earlier != nil {
		next.Proven = earlier.Proven
	}
	next.Stage, next.Since, t.Again = manageddriver.StageStarting, t.now, true
	return t.update(func(s *state) { s.Load = &next })
}

// runnable is false of a pod for the kernel before, until the controller has caught up.
func (t *step) runnable(build *v1alpha1.DriverBuild) bool {
	return build.Pod != "" && build.Kernel == t.survey.Platform.Kernel
}

// refusal says why a build would be in vain. An image of the user's own may sign its modules.
func (t *step) refusal(build *v1alpha1.DriverBuild) *v1alpha1.Finding {
	if why := t.root.RefusesUnsignedModules(); why != "" && !build.Precompiled && build.Image == "" {
		return findings.New(v1alpha1.ReasonUnsignedModulesRefused, "%s, so the unsigned modules of driver %s would be refused, and none are built", why, build.Version)
	}
	return nil
}

func (t *step) loadEntry(ctx context.Context, entry drivercache.Entry) error {
	err := t.cache.Load(ctx, t.journal, entry)
	switch {
	case errors.Is(ctx.Err(), context.Canceled):
		return nil
	case err != nil:
		return t.fail(findings.New(v1alpha1.ReasonDriverCacheUnusable, "%v", err))
	}
	return t.enter(manageddriver.StageLoaded)
}

func (t *step) watchBuild(ctx context.Context) error {
	load := t.state.Load
	gate, what := manageddriver.GateOf(t.root, load.Pod), driverimage.Run{Version: load.Choice.Version, Kernel: t.survey.Platform.Kernel, Pod: load.Pod, Loaded: t.root.ModuleLoaded}
	switch taken := gate.Taken(); {
	case taken && gate.Up():
		return t.enter(manageddriver.StageLoaded)
	case taken && !gate.Running():
		return t.fail(what.Failure(gate.Log()))
	case t.now.Sub(load.Since) > buildTimeout:
		return t.fail(what.Timeout(gate.Log(), buildTimeout))
	case !taken:
		if err := t.goAhead(ctx, gate); err != nil {
			return err
		}
		t.survey.Blocker = what.Progress("")
	default:
		t.survey.Blocker = what.Progress(gate.Log())
	}
	// A node that fails and fails again must not look as if it were only waiting.
	if last := t.lastFailure(load.Pod); last != nil && t.blockedBy(v1alpha1.ReasonDriverBuilding) {
		t.survey.Blocker = &last.Finding
	}
	return nil
}

// goAhead records what the image is about to do to the kernel, and lets it.
func (t *step) goAhead(ctx context.Context, gate manageddriver.Gate) error {
	for _, module := range driverimage.Modules {
		if err := t.journal.ExpectModule(module); err != nil {
			return err
		}
	}
	// The image would do this, but not over a cache entry's path. If the path is somebody else's, it goes on too.
	if err := t.journal.Set(driverimage.FirmwarePath, podFirmware); err != nil {
		slog.Warn("the kernel may not find the driver's firmware", "err", err)
	}
	var proxy []string
	if runtime := t.survey.Runtime; runtime != nil {
		if pid, err := t.root.Listener(ctx, runtime.Socket); err == nil {
			proxy = t.root.Environment(pid, "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY")
		}
	}
	return gate.Open(proxy)
}

func (t *step) lastFailure(pod string) *failure {
	if last := t.state.Failure; last != nil && last.Of == pod+"/"+t.spec.Driver.Change {
		return last
	}
	return nil
}

// fail gives a load up. After a cache entry comes the pod, and after the pod a pause, or the driver before.
func (t *step) fail(why *v1alpha1.Finding) error {
	load := t.state.Load
	slog.Warn("the driver failed", "version", load.Choice.Version, "from", load.Source(), "why", why.Evidence)
	if load.Pod != "" && t.changing() {
		return errors.Join(t.maintenance.End(why), t.enter(manageddriver.StageStopping))
	}
	t.Again, t.signaled = true, false
	return t.update(func(s *state) {
		s.Load.Stage, s.Load.Since = manageddriver.StageStopping, t.now
		if load.Entry != "" {
			s.UnusableEntry = &unusableEntry{load.Entry, why.Evidence}
			return
		}
		s.Failure = &failure{Of: load.Pod + "/" + t.spec.Driver.Change, Finding: *why, Attempts: 1}
		if last := t.lastFailure(load.Pod); last != nil {
			s.Failure.Attempts += last.Attempts
		}
		s.Failure.RetryAt = t.now.Add(min(firstBackoff<<min(s.Failure.Attempts-1, 10), maxBackoff))
	})
}
