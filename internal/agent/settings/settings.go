// Package settings gives each card what its rule asks for: a MIG layout, a power limit, and a way of being offered.
// It keeps the last policy that the node's hardware could follow.
package settings

import (
	"cmp"
	"context"
	"time"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/agent/maintenance"
	"github.com/gpuwright/gpuwright/internal/model/mig"
	"github.com/gpuwright/gpuwright/internal/node/host"
	"github.com/gpuwright/gpuwright/internal/node/inventory"
	"github.com/gpuwright/gpuwright/internal/node/probe"
)

const (
	stateFile   = "settings.json"
	stateFormat = 1
)

// Changer changes one card.
type Changer interface {
	Split(ctx context.Context, pciAddress string, split probe.Split) error
	LimitPower(ctx context.Context, pciAddress string, milliwatts uint32) error
}

// Watch is the agent's own hold on the cards.
type Watch interface {
	Holds(pciAddress string) bool
	AwaitExits()
}

// Manager belongs to the agent's loop. A pass calls ExcludeBusyGPUs, asks the driver, calls SelectRules, and then Step and Describe.
type Manager struct {
	Root        host.Root
	Maintenance *maintenance.Tracker
	Changer     Changer
	Watch       Watch
	// Finished is called when a MIG change has ended.
	Finished func()
	Now      func() time.Time

	state
	// asked is the spec's policy, and inForce the one that is followed. refusal says why they differ.
	asked, inForce Policy
	refusal        *v1alpha1.Finding
	// cards is by UUID.
	cards map[string]*card
}

type state struct {
	// Accepted is the last policy that fitted.
	Accepted *Policy `json:"accepted,omitempty"`
	// Records is by UUID.
	Records map[string]*record `json:"cards,omitempty"`
}

// record is saved before a card is changed.
type record struct {
	Offer v1alpha1.GPUOffer `json:"offer,omitzero"`
	// Layout is the last that the card was given. It is nil while its MIG mode is not ours.
	Layout *mig.Layout `json:"layout,omitempty"`
	// Changing is true from when that layout is given up until the card has the wanted one.
	Changing bool `json:"changing,omitempty"`
	// These are what an uninstall puts back.
	LayoutBefore *mig.Layout `json:"layoutBefore,omitempty"`
	PowerBefore  uint32      `json:"powerBeforeMilliwatts,omitempty"`
}

// card is what this process knows of one, besides its record.
type card struct {
	// probed is its latest answer.
	probed *probe.GPU
	// target is set while the card has another layout, and intact if that one is fit to be offered meanwhile.
	target *mig.Layout
	// wanted is that layout, and stays once the card has it.
	wanted mig.Layout
	intact bool
	// unfit is why the rule in force cannot be followed.
	unfit error
	attempts
}

// Load reads what an earlier agent left. After host.ErrDamagedState the manager works all the same.
func (m *Manager) Load() error {
	m.state, m.cards = state{Records: map[string]*record{}}, map[string]*card{}
	var saved state
	if err := m.Root.LoadState(stateFile, stateFormat, &saved); err != nil {
		return err
	}
	m.Accepted = saved.Accepted
	for uuid, r := range saved.Records {
		m.Records[uuid] = cmp.Or(r, &record{})
	}
	return nil
}

// Save writes the records to the node's disk, if they have changed.
func (m *Manager) Save() error { return m.Root.SaveState(stateFile, stateFormat, m.state) }

// InForce is the policy that the node follows.
func (m *Manager) InForce() *Policy { return &m.inForce }

func (m *Manager) cardOf(uuid string) *card {
	if m.cards[uuid] == nil {
		m.cards[uuid] = &card{}
	}
	return m.cards[uuid]
}

// SelectRules decides which policy the node follows, and how each card that has answered stands to that.
func (m *Manager) SelectRules(s *inventory.Survey, injection *v1alpha1.Injection) {
	for i := range s.Cards {
		if found := &s.Cards[i]; found.Probed != nil {
			m.cardOf(found.UUID).probed = found.Probed
		}
	}
	m.choose(s, injection)
	if s.Driver == nil {
		return
	}
	for i := range s.Cards {
		if found := &s.Cards[i]; found.Probed != nil && !found.HiddenBy(m.inForce.Rules) {
			m.compare(found)
		}
	}
}

// compare brings a card's record up to date, as far as that takes no change to the card.
func (m *Manager) compare(found *inventory.Card) {
	rule, c := found.RuleOf(m.inForce.Rules), m.cardOf(found.UUID)
	r, seen := m.Records[found.UUID]
	if !seen {
		r = &record{}
		m.Records[found.UUID] = r
	}
	wanted, err := found.Probed.MIGProfiles.Wanted(&rule)
	if c.target, c.intact, c.unfit = nil, false, err; err != nil {
		return
	}
	actual, target := layoutOf(found.Probed), wanted
	if wanted == nil && rule.MIGLayout == "" && (r.Layout != nil || r.Changing) {
		target = &mig.Layout{} // the rule has gone
	}
	c.wanted = *cmp.Or(target, &actual)
	if wanted != nil && r.LayoutBefore == nil {
		r.LayoutBefore = &actual
	}
	if target == nil || target.Equal(actual) && !found.Probed.MIGPending {
		r.Offer, r.Layout, r.Changing, c.intact, c.attempts = rule.Offer(), wanted, false, true, attempts{}
		if wanted == nil {
			r.LayoutBefore = nil
		}
	} else {
		c.target = target
		c.intact = (seen && r.Layout == nil && actual.Enabled == (r.Offer.MIG != "") || r.Layout != nil && r.Layout.Equal(actual)) && !r.Changing && !found.Probed.MIGPending
		r.Changing = r.Changing || !seen
	}
	if c.intact && r.Offer.MIG != "" && len(found.MIGDevices) > 0 && found.HasProblem(v1alpha1.ReasonMIGEnabled) {
		found.Problem = nil
	}
}

func layoutOf(gpu *probe.GPU) mig.Layout { return mig.LayoutOf(gpu.MIGEnabled, gpu.MIGDevices) }
