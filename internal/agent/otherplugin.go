package agent

import (
	"context"
	"log/slog"
	"reflect"
	"slices"
	"time"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/agent/publish/deviceplugin"
	"github.com/gpuwright/gpuwright/internal/base/text"
	"github.com/gpuwright/gpuwright/internal/model/findings"
	"github.com/gpuwright/gpuwright/internal/node/inventory"
)

// goneForGood is how long another plugin and its pod have to be absent from a running node. A restart or an upgrade of theirs takes less.
const goneForGood = 90 * time.Second

// maxDescription is the API's limit on OtherPlugin.Description.
const maxDescription = 512

// otherPluginWatch is what this process knows beyond state.OtherPlugin.
type otherPluginWatch struct {
	// goneSince is zero while there is a sign of the plugin, or none could be seen.
	goneSince time.Time
	// mayBeDropped is true until the first pass, if the agent before us may have exited without yielding to the plugin.
	mayBeDropped bool
}

// standAside blocks the node while its GPUs are another plugin's. We then neither probe them nor change the host.
func (a *Agent) standAside(ctx context.Context, result, earlier *outcome) {
	s, before, handover := result.Survey, a.state.OtherPlugin, &a.state.Spec.Handover
	var ours []v1alpha1.GPU
	if earlier.offer.Stance == deviceplugin.Offering || len(a.plugins.Connected()) > 0 {
		ours = slices.Concat(earlier.report.GPUs, a.state.GPUs)
	}
	switch result.other = s.Kubelet.OtherPlugin(ctx, ours); {
	case result.other != nil:
		a.other.goneSince = time.Time{}
		a.state.OtherPlugin = &v1alpha1.OtherPlugin{Description: text.Line(result.other.Description, maxDescription), Pod: result.other.Pod(ctx, s.Runtime)}
		s.Blocker = findings.New(v1alpha1.ReasonRivalPlugin, "Another plugin offers this node's GPUs, through %s, so gpuwright stands aside", result.other.Description)
	case handover.TakingOver, before != nil && a.otherPluginIsGone(ctx, s):
		a.state.OtherPlugin, a.other.goneSince = nil, time.Time{}
	case before != nil:
		a.state.OtherPlugin = &v1alpha1.OtherPlugin{Description: before.Description, Pod: before.Pod, Absent: true}
		if handover.Step == "" { // any other step says better what the node waits for
			s.Blocker = findings.New(v1alpha1.ReasonRivalPlugin, "Another plugin offered this node's GPUs, through %s, and may only be restarting. "+
				"gpuwright stands aside until it and its pod have been gone for %.0f s, or until `gpuwright takeover %s`", before.Description, goneForGood.Seconds(), a.link.name)
		}
	case handover.PlatformPlugin && !a.state.examined():
		s.Blocker = findings.New(v1alpha1.ReasonRivalPlugin, "The platform brings a device plugin for this node, so gpuwright stands aside until `gpuwright takeover %s`", a.link.name)
	}
	// An agent that starts before the API server has only its own file to go by.
	if a.state.examined() && !reflect.DeepEqual(before, a.state.OtherPlugin) {
		if err := a.state.save(a.Root); err != nil {
			slog.Warn("the other plugin was not recorded", "err", err)
		}
	}
}

// otherPluginIsGone counts only the time in which the plugin could have come back.
func (a *Agent) otherPluginIsGone(ctx context.Context, s *inventory.Survey) bool {
	switch {
	case s.Kubelet.MayStartAgain(ctx, s.Runtime, a.state.OtherPlugin.Pod):
		a.other.goneSince = time.Time{}
	case a.other.goneSince.IsZero():
		a.other.goneSince = time.Now()
	default:
		return time.Since(a.other.goneSince) >= goneForGood
	}
	return false
}

// yieldToOtherPlugin leaves the kubelet to a plugin that has registered after us. When our stream ends, the kubelet drops whichever plugin
// has the resource then, and neither NVIDIA's nor Google's notices. So we end it during a pause, and have that plugin registered again.
func (a *Agent) yieldToOtherPlugin(ctx context.Context, result *outcome) {
	connected, afterRestart := a.plugins.Connected(), a.other.mayBeDropped
	if a.other.mayBeDropped = false; result.other == nil || !result.other.Identified() || len(connected) == 0 && !afterRestart {
		return
	}
	if len(connected) > 0 {
		a.pause(ctx, func() bool { return len(a.plugins.Connected()) > 0 })
		defer a.requestPass() // which ends the pause
	}
	if err := result.other.KeepRegistered(ctx, connected, a.plugins.Disconnect); err != nil {
		slog.Warn("the other plugin may have to be restarted", "plugin", result.other.Description, "err", err)
	}
}
