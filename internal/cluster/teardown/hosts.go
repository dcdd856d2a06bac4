package teardown

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/cluster/apiclient"
	"github.com/gpuwright/gpuwright/internal/cluster/nodemarks"
	"github.com/gpuwright/gpuwright/internal/model/findings"
)

// cleanHosts asks every agent to undo its changes, and waits for those that can answer.
func (t *Teardown) cleanHosts(ctx context.Context) error {
	var before v1alpha1.GPUNodeList
	if err := t.Client.List(ctx, &before); err != nil {
		return apiclient.IgnoreAbsent(err)
	}
	after := map[string]*v1alpha1.GPUNode{}
	var running map[string]bool
	err := await(ctx, t.Patience, func() (done bool, err error) {
		if running, err = t.runningAgents(ctx); err != nil || t.DryRun {
			return true, err
		}
		return t.ask(ctx, running, after)
	})
	if err == nil && !t.DryRun {
		restarting := map[string]bool{}
		for name, gpuNode := range after {
			restarting[name] = running[name] && gpuNode.Status.BlockedBy(v1alpha1.ReasonChangingRuntime)
		}
		err = await(ctx, restartPatience, func() (bool, error) { return t.ask(ctx, restarting, after) })
	}
	if err != nil {
		return err
	}
	for i := range before.Items {
		gpuNode := &before.Items[i]
		answer := after[gpuNode.Name]
		switch {
		case t.DryRun && running[gpuNode.Name]:
			t.asked[gpuNode.Name] = true
			t.predict(gpuNode)
		case answer == nil || !answered(answer):
			t.givenUp[gpuNode.Name] = true
			t.account(gpuNode, gpuNode.Status.HostChanges, "no agent has answered there; remove this by hand, or install and uninstall again when one can")
		case answer.Status.BlockedBy(v1alpha1.ReasonUninstalling):
			t.asked[gpuNode.Name] = true
			t.keepDrivers(answer)
			t.account(gpuNode, answer.Status.HostChanges, busyDriver)
		default:
			t.account(gpuNode, answer.Status.HostChanges, answer.Status.Blocker.Evidence)
		}
	}
	return nil
}

// runningAgents includes those that are still starting, as they may be writing to their hosts.
func (t *Teardown) runningAgents(ctx context.Context) (map[string]bool, error) {
	pods, err := t.livePods(ctx, v1alpha1.ComponentAgent)
	running := map[string]bool{}
	for i := range pods {
		if findings.OfPod(&pods[i]) == nil {
			running[pods[i].Spec.NodeName] = true
		}
	}
	return running, err
}

func (t *Teardown) ask(ctx context.Context, running map[string]bool, latest map[string]*v1alpha1.GPUNode) (done bool, err error) {
	var gpuNodes v1alpha1.GPUNodeList
	if err := t.Client.List(ctx, &gpuNodes); err != nil {
		return false, err
	}
	done = true
	for i := range gpuNodes.Items {
		gpuNode := &gpuNodes.Items[i]
		if !gpuNode.Spec.Uninstall {
			if err := t.markNotReady(ctx, gpuNode); client.IgnoreNotFound(err) != nil {
				return false, err
			}
			if err := t.Client.Patch(ctx, gpuNode, client.RawPatch(types.MergePatchType, []byte(`{"spec": {"uninstall": true}}`))); client.IgnoreNotFound(err) != nil {
				return false, err
			}
		}
		latest[gpuNode.Name] = gpuNode
		done = done && (answered(gpuNode) || !running[gpuNode.Name])
	}
	return done, nil
}

// markNotReady does the controller's last duty, so that an uninstall that is interrupted leaves no node Ready that offers nothing.
func (t *Teardown) markNotReady(ctx context.Context, gpuNode *v1alpha1.GPUNode) error {
	before := gpuNode.DeepCopy()
	findings.SetConditions(&gpuNode.Status.ExplainedConditions, findings.Explain(findings.New(v1alpha1.ReasonUninstalling, "An uninstall has stopped the controller, and withdraws the GPUs")), gpuNode.Generation+1)
	if gpuNode.Status.Summary != nil {
		gpuNode.Status.Summary.GPUs = fmt.Sprint("0/", len(gpuNode.Status.GPUs))
	}
	node := &corev1.Node{}
	if err := errors.Join(t.Client.Status().Patch(ctx, gpuNode, client.MergeFrom(before)), t.Client.Get(ctx, client.ObjectKeyFromObject(gpuNode), node)); err != nil {
		return err
	}
	// A Node that cannot be written is reported when its labels are to go, and must not keep its host from being cleaned.
	_ = nodemarks.RemoveCondition(ctx, t.Client, node)
	return nil
}

// predict accounts for what an agent would leave.
func (t *Teardown) predict(gpuNode *v1alpha1.GPUNode) {
	var left []v1alpha1.HostChange
	if t.Busy[gpuNode.Name] {
		ours := gpuNode.Status.Driver != nil && gpuNode.Status.ManagedDriver != nil
		if ours {
			t.keepDrivers(gpuNode)
		}
		left = slices.DeleteFunc(slices.Clone(gpuNode.Status.HostChanges), func(c v1alpha1.HostChange) bool {
			return !c.UntilReboot && (!ours || c.Target != gpuNode.Status.HostChanges[0].Target) // the first is the agent's own directory
		})
	}
	t.account(gpuNode, left, busyDriver)
}

func answered(gpuNode *v1alpha1.GPUNode) bool {
	return gpuNode.Spec.Uninstall && gpuNode.Status.Agent != nil && gpuNode.Status.Agent.ObservedGeneration == gpuNode.Generation &&
		gpuNode.Status.Blocker != nil && findings.StateOf(gpuNode.Status.Blocker.Reason) != findings.Waiting
}

// account notes what went from a host and what is left, for the given cause if that was not meant to stay.
func (t *Teardown) account(gpuNode *v1alpha1.GPUNode, left []v1alpha1.HostChange, cause string) {
	pick := func(changes []v1alpha1.HostChange, keep func(v1alpha1.HostChange) bool) string {
		return describe(slices.DeleteFunc(slices.Clone(changes), func(c v1alpha1.HostChange) bool { return !keep(c) }))
	}
	if gone := pick(gpuNode.Status.HostChanges, func(c v1alpha1.HostChange) bool { return !slices.Contains(left, c) }); gone != "" {
		t.Removed = append(t.Removed, Item{Node: gpuNode.Name, What: gone})
	}
	if lasting := pick(left, func(c v1alpha1.HostChange) bool { return !c.UntilReboot && !isShared(c) }); lasting != "" {
		t.Remaining = append(t.Remaining, Item{Node: gpuNode.Name, What: lasting, Why: cause, NeedsAction: true})
	}
	if passing := pick(left, func(c v1alpha1.HostChange) bool { return c.UntilReboot }); passing != "" {
		t.Remaining = append(t.Remaining, Item{Node: gpuNode.Name, What: passing, Why: "running programs may need this, and the next reboot removes it"})
	}
	if !gpuNode.Status.StandsAside() && gpuNode.Status.Count(v1alpha1.GPUHealthy) > 0 {
		t.Remaining = append(t.Remaining, Item{Node: gpuNode.Name, What: v1alpha1.ResourceGPU + " in the Node's status", Why: "the kubelet never drops a resource, and sets it to 0"})
	}
}

// isShared is true of a directory that we made and that others may use too, which nobody must be told to remove.
func isShared(change v1alpha1.HostChange) bool {
	return change.Kind == "Directory" && !strings.Contains(change.Target, v1alpha1.AppName)
}

// describe names the changes, and the links only once: an agent of 0.1.0 lists each.
func describe(changes []v1alpha1.HostChange) string {
	var names []string
	for _, change := range changes {
		switch change.Kind {
		case "Link":
			if links := "links in /dev/char"; !slices.Contains(names, links) {
				names = append(names, links)
			}
		case "Setting":
			if path.IsAbs(change.Target) {
				change.Target = "the value of " + change.Target
			}
			names = append(names, change.Target)
		case "Edit":
			names = append(names, "gpuwright's lines in "+change.Target)
		case "Module":
			names = append(names, "the module "+change.Target)
		default:
			names = append(names, change.Target)
		}
	}
	return strings.Join(names, ", ")
}
