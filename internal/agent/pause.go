package agent

import (
	"context"
	"crypto/rand"
	"log/slog"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/cluster/apiclient"
)

const (
	// pauseTimeout outlasts a restart of the controller or the API server. After it the agent exits or withdraws a GPU all the same.
	pauseTimeout = 45 * time.Second
	// pauseAttempts is for a change that is not urgent. It is made in the end, since the controller may be unable to taint the node.
	pauseAttempts = 6
	// taintAhead is how long before the scheduler has surely caught up a change asks for its pause, which waits out the rest.
	taintAhead = 11 * time.Second
	pausePoll  = 25 * time.Millisecond
)

// mayTakeDevices reports whether a new spec can leave the kubelet with fewer devices of some resource.
// The rest of a spec does so only through a maintenance, which needs a grant.
func mayTakeDevices(old, next *v1alpha1.GPUNodeSpec) bool {
	same := equality.Semantic.DeepEqual
	newGrant := next.Maintenance != nil && !old.Maintenance.Allows(next.Maintenance.ID)
	newTest := next.Test.Thorough() && !same(old.Test, next.Test)
	return newGrant || newTest || withdraws(old, next) || !same(old.GPUs, next.GPUs) || old.Allocation != next.Allocation ||
		!same(old.Host, next.Host) || old.Handover.Step != next.Handover.Step
}

func withdraws(old, next *v1alpha1.GPUNodeSpec) bool {
	return slices.ContainsFunc(next.Orders, func(order v1alpha1.GPUOrder) bool { return order.Withdrawn && !old.OrderFor(order.UUID).Withdrawn })
}

// kubeletHasDevices reports whether the kubelet could admit a pod with a device of ours.
func (a *Agent) kubeletHasDevices() bool {
	registered, _ := a.plugins.Registered()
	return slices.ContainsFunc(registered, func(resource v1alpha1.RegisteredResource) bool { return resource.Allocatable > 0 })
}

// offersClaims is also true of the ResourceSlices of the agent before us.
func (a *Agent) offersClaims() bool {
	shown := a.shown.Load()
	return shown != nil && shown.DRA != nil && shown.Count(v1alpha1.GPUHealthy) > 0
}

// hasOffer is true even if the kubelet has yet to connect: it may do so, and tell the scheduler, in the middle of a change.
func (a *Agent) hasOffer() bool { return a.plugins.OffersAny() || a.offersClaims() }

// offering is false on a node that shuts down, whose kubelet has gone, so that no pause holds that up.
func (a *Agent) offering(ctx context.Context) bool {
	return a.kubeletHasDevices() || a.offersClaims() && a.kubelet.Load().Runs(ctx)
}

func (a *Agent) pauseIfOffering(ctx context.Context) {
	a.pause(ctx, func() bool { return a.offering(ctx) })
}

// pauseForSpec gets the pause in which the agent leaves a spec. Only a withdrawal is urgent. Any other change is put off
// while the scheduler might not see a taint, and waits for a controller that is away.
func (a *Agent) pauseForSpec(ctx context.Context, old v1alpha1.GPUNodeSpec) {
	urgent := func() bool {
		node := a.link.Node()
		return a.exiting.Load() || node == nil || withdraws(&old, &node.Spec)
	}
	for range pauseAttempts {
		_ = wait.PollUntilContextTimeout(ctx, pausePoll, apiclient.CatchUp, true, func(context.Context) (bool, error) {
			return urgent() || a.link.outages.CatchingUp() < taintAhead, nil
		})
		// An exit has a pause of its own, and little time for it.
		if a.pause(ctx, func() bool { return !a.exiting.Load() && a.hasOffer() }) || urgent() || ctx.Err() != nil {
			return
		}
	}
}

// specAwaitsPause reports whether the loop has to keep its old spec for now. The loop goes on meanwhile, as an allocation may need a pass.
func (a *Agent) specAwaitsPause(ctx context.Context, node *v1alpha1.GPUNode) bool {
	if node.Spec.Uninstall { // which has stopped the controller, so no pause would come
		return false
	}
	if a.specPause == nil {
		if !withdraws(&a.state.Spec, &node.Spec) && a.testAwaitsGrants(node.Spec.Test) {
			return true
		}
		if !mayTakeDevices(&a.state.Spec, new(a.state.specFrom(node))) {
			return false
		}
		// ResourceSlices outlive an agent, and so do the claims on them. A new agent therefore takes up the old spec, and leaves that in a pause.
		if a.latest.Load() == nil && a.state.Spec.Allocation == v1alpha1.AllocationDRA && a.state.BootID == a.Root.BootID() && a.state.NodeUID == node.UID {
			a.requestPass()
			return true
		}
		if !a.hasOffer() {
			return false
		}
		paused, old := make(chan struct{}), a.state.Spec
		a.specPause = paused
		go func() {
			a.pauseForSpec(ctx, old)
			close(paused)
			a.requestPass()
		}()
	}
	select {
	case <-a.specPause:
		if a.exiting.Load() {
			return true
		}
		a.specPause, a.passHadPause = nil, a.link.status().Paused()
		return false
	default:
		return true
	}
}

// renewPause is for a pass that has outlasted its pause, as one with a hanging card can.
func (a *Agent) renewPause(ctx context.Context) {
	if a.passHadPause && !a.link.status().Paused() {
		a.pauseIfOffering(ctx)
	}
	a.passHadPause = false
}

// pause returns true once the node gets no new pods, or that is no longer needed, and false if that takes too long. The pause ends after the next pass.
func (a *Agent) pause(ctx context.Context, needed func() bool) bool {
	a.pausing.Lock()
	defer a.pausing.Unlock()
	request, asked := v1alpha1.PauseRequest{ID: rand.Text()}, time.Time{}
	// The pause of an agent that waits to replace us lasts until we have gone.
	if status := a.link.status(); status.Paused() && a.ofSuccessor(status.PauseRequest) {
		request, asked = *status.PauseRequest, time.Now()
	}
	err := wait.PollUntilContextTimeout(ctx, pausePoll, pauseTimeout, true, func(ctx context.Context) (bool, error) {
		status := a.link.status()
		granted := !asked.IsZero() && status.Paused() && status.PauseRequest.ID == request.ID
		if !needed() || granted && a.link.outages.CatchingUp() == 0 {
			return true, nil
		}
		if (status.PauseRequest == nil || status.PauseRequest.ID != request.ID) && time.Since(asked) > firstRetry {
			asked = time.Now()
			if err := a.link.requestPause(ctx, request); err != nil {
				slog.Warn("the request for a pause was not written", "err", err)
			}
		}
		return false, nil
	})
	if err != nil && ctx.Err() == nil {
		slog.Warn("the node's scheduling is not known to be paused", "after", pauseTimeout)
	}
	return err == nil
}

func (a *Agent) ofSuccessor(request *v1alpha1.PauseRequest) bool {
	return request.Replacement && len(otherAgents(a.Root, a.link.name)) > 0
}

// finishedPause returns the ID of a request that nobody needs after this pass: the loop's own, or one that an earlier agent left.
func (a *Agent) finishedPause() string {
	// The request is read first, as the one for an exit is made after exiting is set.
	if request := a.link.status().PauseRequest; request != nil && a.specPause == nil && !a.exiting.Load() && !a.ofSuccessor(request) {
		return request.ID
	}
	return ""
}
