// Package agent runs on each GPU node. It surveys the host, prepares it, offers the GPUs and reports.
package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/agent/engine"
	"github.com/gpuwright/gpuwright/internal/agent/health"
	"github.com/gpuwright/gpuwright/internal/agent/metrics"
	"github.com/gpuwright/gpuwright/internal/agent/monitor"
	"github.com/gpuwright/gpuwright/internal/agent/mpsdaemons"
	"github.com/gpuwright/gpuwright/internal/agent/ops/driver"
	"github.com/gpuwright/gpuwright/internal/agent/ops/handover"
	"github.com/gpuwright/gpuwright/internal/agent/ops/passthrough"
	"github.com/gpuwright/gpuwright/internal/agent/ops/repair"
	"github.com/gpuwright/gpuwright/internal/agent/ops/runtimechange"
	"github.com/gpuwright/gpuwright/internal/agent/ops/settings"
	"github.com/gpuwright/gpuwright/internal/agent/ops/testrun"
	"github.com/gpuwright/gpuwright/internal/agent/publish/deviceplugin"
	"github.com/gpuwright/gpuwright/internal/agent/publish/dra"
	"github.com/gpuwright/gpuwright/internal/agent/publish/gate"
	"github.com/gpuwright/gpuwright/internal/agent/usage"
	"github.com/gpuwright/gpuwright/internal/model/facts"
	"github.com/gpuwright/gpuwright/internal/model/findings"
	"github.com/gpuwright/gpuwright/internal/node/host"
	"github.com/gpuwright/gpuwright/internal/node/inject"
	"github.com/gpuwright/gpuwright/internal/node/inventory"
	"github.com/gpuwright/gpuwright/internal/node/kubelet"
)

const (
	// A pass follows every event. Sysfs and a failing card raise none, so there is also one each resync,
	// and sooner while something is wrong.
	resync     = time.Minute
	firstRetry = time.Second
	// podPoll is for a withheld card. The kubelet does not tell when a pod has let go.
	podPoll = 3 * time.Second
	// runtimePatience is how long a container waits for a restarted runtime to be asked. It leaves an allocation time to answer.
	runtimePatience = 3 * time.Second
	// longestPass allows for every probe's timeout, and for a driver that is copied on a slow disk.
	longestPass = 15 * time.Minute
)

// Prober asks the driver, and tries it.
type Prober interface {
	inventory.Prober
	monitor.Watcher
	repair.Resetter
	settings.Changer
	mpsdaemons.Prober
	testrun.Tester
	passthrough.Releaser
	SetTimeSlice(ctx context.Context, pciAddress, smi string, interval int) error
	NoteHang(pciAddress string)
	LimitMemory(ctx context.Context, pciAddress, cgroupDir string, mib int64) error
}

// Config is what an agent works with.
type Config struct {
	Root   host.Root
	Prober Prober
	// HookSource and GuardSource are the CDI hook and this program in our own image.
	HookSource, GuardSource string
	// PodUID tells the runtime that runs us from others on the host.
	PodUID  string
	Metrics metrics.Options
}

// Agent is one node's agent.
type Agent struct {
	Config
	link      *Link
	gate      *gate.Gate
	plugins   *deviceplugin.Plugins
	dra       *dra.Driver
	health    *health.FaultStore
	monitor   *monitor.Monitor
	mps       *mpsdaemons.Manager
	kernelLog kernelLog

	// These belong to the loop.
	journal     *host.Journal
	state       state
	driver      *driver.Manager
	engine      *engine.Engine
	handover    *handover.Manager
	settings    *settings.Manager
	runtime     *runtimechange.Manager
	tests       *testrun.Manager
	passthrough *passthrough.Manager
	// resumable is the state that the agent before us has left, until the first survey.
	resumable *state
	// hook is the CDI hook on the host, as last found right.
	hook os.FileInfo
	// hookErr is why the last try to install it, at hookTried, has failed.
	hookErr   error
	hookTried time.Time
	// servesLimits is true once the agent listens for the hook of memory shares.
	servesLimits bool
	// checks has, for each method, the last trial that did not pass.
	checks map[v1alpha1.InjectionMethod]containerCheck
	// probedAll is when the watched cards were last asked in full. No reading from before then spares a card the probe.
	probedAll time.Time
	testOrder testOrder
	// fabricSince is when cards were first found outside their fabric.
	fabricSince time.Time
	other       otherPluginWatch
	// specPause is set while a new spec waits for a pause, and is closed once it may be followed.
	specPause chan struct{}
	// passHadPause is true if the pass under way follows a spec for which a pause was granted.
	passHadPause bool

	// wake asks for a pass; a channel sent on refresh also does, and is closed after it.
	wake    chan struct{}
	refresh chan chan struct{}

	// doubted has the UUIDs of the cards whose CUDA check has to be made again.
	doubted sync.Map
	// failedLimits has the UUIDs of the cards on which the driver has refused the latest memory limit.
	failedLimits sync.Map

	// usageDue asks for a new look at who uses the GPUs, and enforcementDue at who is over a memory share.
	usageDue, enforcementDue chan struct{}
	usage                    atomic.Pointer[usage.Usage]
	idle                     usage.IdleStore

	// occupied has the devices that are out of service and still count as allocatable. shownChanged asks for a new look at them.
	occupied     atomic.Pointer[facts.Holdings]
	shownChanged chan struct{}

	// passBegan is nil between two passes.
	passBegan atomic.Pointer[time.Time]
	// exiting keeps the loop from ending the pause in which the agent exits.
	exiting atomic.Bool
	// pausing is held while a pause is asked for, since a node has one request.
	pausing sync.Mutex

	// kubelet is the latest survey's.
	kubelet atomic.Pointer[kubelet.Kubelet]
	// surveyed is the latest survey that is finished, which may not have been published yet.
	surveyed atomic.Pointer[inventory.Survey]

	latest atomic.Pointer[outcome]
	// published is closed once there is an outcome, and the gate is open for it.
	published chan struct{}
	// showing keeps an older report from overtaking a newer, and shown is the newest.
	showing    sync.Mutex
	shown      atomic.Pointer[v1alpha1.Report]
	confirming confirmation
	// registration is nil until the kubelet has accepted the plugin, or has failed to for long.
	registration atomic.Pointer[error]
}

// outcome is the result of a pass. It is not changed once published.
type outcome struct {
	engine.Pass
	// nodeUID is the GPUNode's, and ownerUID the Node's.
	nodeUID, ownerUID types.UID
	description       *inject.Description
	injection         inventory.Injection
	report            v1alpha1.Report
	offer             deviceplugin.Offer
	// held is who had the GPUs at heldAt.
	held   facts.Holdings
	heldAt time.Time
	// hasShares is true if memory shares are offered or held.
	hasShares bool
	// cdiDevices has the names that the runtime can resolve.
	cdiDevices map[string]bool
	// other is the other plugin, while it runs.
	other *kubelet.OtherPlugin
	// directFailure is why containers lack a device that a policy turns on.
	directFailure *v1alpha1.Finding
	// endsPause is the ID of the pause request that this pass has made use of, if any.
	endsPause string
}

// New reads what an earlier agent left on the host.
func New(config Config, link *Link) (*Agent, error) {
	a := &Agent{Config: config, link: link, wake: make(chan struct{}, 1), refresh: make(chan chan struct{}), usageDue: make(chan struct{}, 1)}
	a.checks = map[v1alpha1.InjectionMethod]containerCheck{}
	a.idle = usage.IdleStore{Root: config.Root, BootID: config.Root.BootID()}
	a.usage.Store(a.idle.Load())
	a.occupied.Store(&facts.Holdings{})
	a.probedAll, a.shownChanged, a.enforcementDue = time.Now(), make(chan struct{}, 1), make(chan struct{}, 1)
	a.monitor = &monitor.Monitor{Watcher: a.Prober, Heard: a.hear, Changed: a.requestPass}
	a.mps = mpsdaemons.Open(mpsdaemons.Config{Root: a.Root, Prober: a.Prober, StopContainers: a.stopMPSContainers, Changed: a.requestPass})
	a.surveyed.Store(&inventory.Survey{})
	a.gate = &gate.Gate{Now: time.Now}
	a.plugins = deviceplugin.NewPlugins(deviceplugin.Config{Root: a.Root, Describe: a.describe, AwaitCDIDevice: a.awaitCDIDevice, Grant: a.gate.Grant, Listed: a.listed, Changed: a.show, StaleChanged: a.requestPass})

	var journalErr, stateErr, healthErr, draErr error
	a.journal, journalErr = host.OpenJournal(a.Root)
	a.state, stateErr = loadState(a.Root)
	link.outages.Ended = a.requestPass // which saves the state
	link.outages.Recall(a.state.APIOutage)
	a.resumable, a.published = new(a.state), make(chan struct{})
	a.other.mayBeDropped = a.state.examined() && a.state.OtherPlugin == nil
	a.health, healthErr = health.Open(a.Root)
	a.dra, draErr = dra.Open(dra.Config{Root: a.Root, Cluster: link.config, NodeName: link.name, Describe: a.describe, AwaitCDIDevice: a.awaitCDIDevice, SetTimeSlice: a.setTimeSlice, Grant: a.gate.Grant, Changed: a.requestPass})
	for _, err := range append(a.openOperations(), journalErr, stateErr, healthErr, draErr) {
		if errors.Is(err, host.ErrDamagedState) {
			slog.Warn("starting without a state file", "err", err)
		} else if err != nil {
			return nil, err
		}
	}
	return a, nil
}

// Run works until stop ends and the node's scheduling is paused. It leaves the host as it is, so that running pods do not notice.
func (a *Agent) Run(stop context.Context) {
	ctx, cancel := context.WithCancel(context.WithoutCancel(stop))
	var group sync.WaitGroup
	defer group.Wait()
	group.Go(func() {
		defer cancel()
		<-stop.Done()
		a.exiting.Store(true)
		a.pauseIfOffering(ctx)
	})
	group.Go(func() { a.followOccupied(ctx) })
	group.Go(func() { a.link.Run(ctx, a.requestPass) })
	watcher := newHostWatcher(a.Root)
	group.Go(func() { watcher.run(ctx, a.requestPass) })
	group.Go(func() { a.plugins.Serve(ctx, a.noteRegistration) })
	group.Go(func() { a.dra.Serve(ctx, a.noteRegistration) })
	group.Go(func() { a.followUsage(ctx) })
	group.Go(func() { a.mps.Watch(ctx) })
	group.Go(func() { a.watchHost(ctx) })
	group.Go(func() { (&enforcer{Agent: a}).run(ctx) })
	driverPods := make(chan []string)
	group.Go(func() { a.driver.WatchPods(ctx, driverPods, a.requestPass) })

	retry := firstRetry
	var waiting chan struct{}
	for {
		next := resync
		a.passBegan.Store(new(time.Now()))
		if result := a.pass(ctx); result != nil {
			a.renewPause(ctx)
			result.endsPause = a.finishedPause()
			a.publish(result)
			a.yieldToOtherPlugin(ctx, result)
			a.monitor.Follow(ctx, result.watchPlan())
			signal(a.usageDue)
			signal(a.enforcementDue) // a pass reads the cards that are not watched
			watcher.follow(result)
			if result.troubled() {
				next, retry = retry, min(2*retry, resync)
			} else {
				retry = firstRetry
			}
			if awaitsPods(a.shown.Load()) || !a.other.goneSince.IsZero() {
				next = min(next, podPoll)
			}
			if next = min(next, result.soon()); a.monitor.Problem() != nil {
				next = min(next, monitor.Pause)
			}
			select {
			case driverPods <- cmp.Or(result.report.ManagedDriver, &v1alpha1.ManagedDriver{}).Pods:
			case <-ctx.Done():
			}
		}
		if a.passBegan.Store(nil); waiting != nil {
			close(waiting)
			waiting = nil
		}
		select {
		case <-ctx.Done():
			return
		case <-a.wake:
		case waiting = <-a.refresh:
		case <-time.After(next):
		}
	}
}

// awaitsPods reports whether the report would change if a pod ended.
func awaitsPods(report *v1alpha1.Report) bool {
	return report.Rearranging() && report.Count(v1alpha1.GPUWithheld) > 0 || len(report.StalePods) > 0
}

func (o *outcome) troubled() bool {
	return o.report.Blocker != nil || o.report.Count(v1alpha1.GPUUnhealthy) > 0 || o.Survey.RuntimeError != nil
}

// soon is the longest that the next pass may wait.
func (o *outcome) soon() time.Duration {
	if o.report.RuntimeChange.In(v1alpha1.MaintenanceWorking) || o.report.BlockedBy(v1alpha1.ReasonChangingRuntime) {
		return runtimechange.Poll
	}
	if o.report.BlockedBy(v1alpha1.ReasonWaitingForFabric) {
		return fabricPoll
	}
	// A failed test does not end by itself.
	mayRecover := func(gpu v1alpha1.GPU) bool {
		return gpu.Fault != nil && gpu.State == v1alpha1.GPUUnhealthy && !gpu.HasProblem(v1alpha1.ReasonTestFailed)
	}
	if o.Survey.AwaitsCard() || slices.ContainsFunc(o.report.GPUs, mayRecover) {
		return min(cmp.Or(o.Soon, resync), repair.Poll)
	}
	return cmp.Or(o.Soon, resync)
}

func (a *Agent) requestPass() { signal(a.wake) }

// signal leaves a note on a channel of capacity one, unless one is already there.
func signal(notes chan<- struct{}) {
	select {
	case notes <- struct{}{}:
	default:
	}
}

func (a *Agent) publish(result *outcome) {
	first := a.latest.Swap(result) == nil
	if a.show(); first {
		close(a.published)
	}
}

func (a *Agent) noteRegistration(err error) {
	before := a.registration.Swap(&err)
	if failedBefore := before != nil && *before != nil; failedBefore != (err != nil) {
		a.requestPass()
	}
}

// Ready reports whether the GPUNode holds this process's report, and the kubelet has had its chance to answer.
func (a *Agent) Ready() bool {
	latest := a.latest.Load()
	return latest != nil && a.link.Published() && (latest.offer.Stance != deviceplugin.Offering || a.registration.Load() != nil)
}

// Stuck reports whether the loop has been in one pass for longer than any should take.
func (a *Agent) Stuck() bool {
	began := a.passBegan.Load()
	return began != nil && time.Since(*began) > longestPass
}

// describe returns a description that has just been checked against the host, after a new pass if it needs one.
func (a *Agent) describe(ctx context.Context, uuids []string) (*inject.Description, error) {
	latest := a.awaitOutcome(ctx)
	if latest == nil {
		return nil, errors.New("the agent has restarted, and is still examining the GPUs")
	}
	if latest.report.Blocker != nil || !latest.Survey.StillTrue(a.Root, uuids) {
		if err := a.awaitPass(ctx); err != nil {
			return nil, fmt.Errorf("the node's driver has changed and is still being examined: %w", err)
		}
	} else if latest.Survey.RuntimeRestarted(a.Root) {
		ctx, cancel := context.WithTimeout(ctx, runtimePatience)
		defer cancel()
		if a.awaitPass(ctx) != nil {
			return latest.description, inject.ErrRuntimeNotAsked
		}
	}
	latest = a.latest.Load()
	if blocker := latest.report.Blocker; blocker != nil {
		return nil, fmt.Errorf("%s: %s", blocker.Reason, findings.Explain(blocker, latest.Survey.Platform.Distribution).Message)
	}
	if latest.description == nil {
		return nil, errors.New("this node has no GPU")
	}
	return latest.description, nil
}

func (a *Agent) awaitPass(ctx context.Context) error {
	done := make(chan struct{})
	select {
	case a.refresh <- done:
	case <-ctx.Done():
		return ctx.Err()
	}
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
