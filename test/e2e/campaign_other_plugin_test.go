//go:build e2e

package e2e

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
)

// On the campaign's otherPluginNode another device plugin offers the GPUs, and gpuwright must change nothing.
const (
	otherPluginNode = "other"
	otherPluginGPUs = 2
	// controlPlane is the victim of a restart of the API server.
	controlPlane = "the control plane"
	// longestTaint is in seconds.
	longestTaint = 10
	// socketSeen is made on that node when a socket of gpuwright's appears.
	socketSeen = "/var/lib/campaign-saw-a-socket"
)

// watchForOurSockets has the node's systemd notice a socket of gpuwright's, however short its life, in this boot and in later ones.
// Without a socket, the agent cannot register with the kubelet.
func (c *campaign) watchForOurSockets() {
	onNode(c.t, otherPluginNode, `rm -f `+socketSeen+`; cd /etc/systemd/system
		printf '%s\n' [Path] 'PathExistsGlob=/var/lib/kubelet/device-plugins/gpuwright*' 'PathExistsGlob=/var/lib/kubelet/plugins_registry/gpuwright*' \
			[Install] WantedBy=multi-user.target >socket-seen.path
		printf '%s\n' [Service] Type=oneshot RemainAfterExit=yes 'ExecStart=touch `+socketSeen+`' >socket-seen.service
		systemctl enable --now socket-seen.path`)
	c.t.Cleanup(func() {
		onNode(c.t, otherPluginNode, "systemctl disable --now socket-seen.path; systemctl stop socket-seen.service")
	})
}

// spell is a time in which the other plugin's Node was seen to differ from normal in one way. While it lasts, to is 0.
type spell struct {
	what     string
	from, to float64
}

// noteSpell ends the last spell unless it still has this description, and begins one unless the description is empty.
func noteSpell(spells []spell, what string) []spell {
	if last := len(spells) - 1; last >= 0 && spells[last].to == 0 {
		if spells[last].what == what {
			return spells
		}
		spells[last].to = uptime()
	}
	if what == "" {
		return spells
	}
	return append(spells, spell{what: what, from: uptime()})
}

func (h *history) noteOtherPluginNode(node *corev1.Node) {
	var taint string
	if at := slices.IndexFunc(node.Spec.Taints, func(taint corev1.Taint) bool { return strings.HasPrefix(taint.Key, "gpuwright.io/") }); at >= 0 {
		taint = node.Spec.Taints[at].Key
	}
	offered, wrongOffer := allocatableGPUs(node), ""
	if len(offered) != 1 || offered[whole] != otherPluginGPUs {
		wrongOffer = fmt.Sprint(offered)
	}
	// The API server records who wrote a count, which no slow kubelet can blur.
	wroteCount := slices.ContainsFunc(node.ManagedFields, func(entry metav1.ManagedFieldsEntry) bool {
		return strings.HasPrefix(entry.Manager, v1alpha1.AppName) && strings.Contains(entry.FieldsV1.GetRawString(), `"f:allocatable"`)
	})
	h.edit(func() {
		if h.taints, h.wrongOffers = noteSpell(h.taints, taint), noteSpell(h.wrongOffers, wrongOffer); wroteCount {
			h.breach(otherPluginDisturbed, "gpuwright wrote its allocatable")
		}
	})
}

// otherPluginMayBeAway is true while that plugin or its kubelet restarts, and until the Node has had time to show its return. It needs the lock.
func (h *history) otherPluginMayBeAway(at float64) bool {
	const secondsToRegister = 10
	const allowance = secondsToRegister + secondsToTell
	return slices.ContainsFunc(h.disruptions, func(d *disruption) bool {
		if d.node != otherPluginNode || d.cause == runtimeKilled {
			return false
		}
		// No kubelet can write its Node while the API server is down, so the time begins again when that is back.
		end := d.to + allowance
		for _, outage := range h.disruptions {
			if outage.node == controlPlane && outage.from <= end {
				end = max(end, outage.to+allowance)
			}
		}
		return d.from <= at && at <= end
	})
}

func (c *campaign) checkOtherPlugin() {
	registered := onNode(c.t, otherPluginNode, "if test -e "+socketSeen+"; then stat -c %y "+socketSeen+"; fi")
	c.mu.Lock()
	defer c.mu.Unlock()
	if registered != "" {
		c.breach(otherPluginDisturbed, "gpuwright opened a socket at %s", registered)
	}
	for name, job := range c.jobs {
		if job.node == otherPluginNode && job.evicted {
			c.breach(otherPluginDisturbed, "%s was evicted", name)
		}
	}
	for _, taint := range c.taints {
		if cmp.Or(taint.to, uptime())-taint.from > longestTaint {
			c.breach(otherPluginDisturbed, "the taint %s of %.0f stayed for over %d s", taint.what, taint.from, longestTaint)
		}
	}
	for _, offer := range c.wrongOffers {
		for at, end := offer.from, cmp.Or(offer.to, uptime()); at <= end; at++ {
			if !c.otherPluginMayBeAway(at) {
				c.breach(otherPluginDisturbed, "the Node offered %s from %.0f, which no restart explains at %.0f", offer.what, offer.from, at)
				break
			}
		}
	}
}
