package probe

import (
	"context"
	"strconv"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/model/modes/mpsmode"
)

// MPS is a daemon as it is run on this host.
type MPS struct {
	mpsmode.Daemon
	// UUIDs has CUDA's name for each device. PCIAddresses are their cards, and with Masked the only ones that the daemon can open.
	UUIDs        []string `json:"uuids"`
	PCIAddresses []string `json:"pciAddresses"`
	Masked       bool     `json:"masked,omitempty"`
	// Control and Server are the paths of the driver's programs.
	Control string `json:"control"`
	Server  string `json:"server"`
}

// MPSProcesses are the IDs of a daemon's.
type MPSProcesses struct {
	Control int `json:"control"`
	Server  int `json:"server"`
}

// MPSStatus is how a daemon's server is.
type MPSStatus struct {
	// Faulted is true from a client's fatal error until all the clients that it has reached, which are in Clients, have ended.
	Faulted bool  `json:"faulted,omitempty"`
	Clients []int `json:"clients,omitempty"`
}

// StartMPS starts a daemon on the host, where it outlives the agent's pod, and returns once its server is up.
func (c *Client) StartMPS(ctx context.Context, daemon *MPS) (*MPSProcesses, error) {
	return change[MPSProcesses](ctx, c, c.Timeout, CommandStartMPS, encode(daemon))
}

// CheckMPS runs a client that has no more of the daemon than a container gets.
func (c *Client) CheckMPS(ctx context.Context, daemon *MPS) error {
	_, err := change[struct{}](ctx, c, c.Timeout, CommandCheckMPS, encode(daemon))
	return err
}

// AskMPS asks a daemon about its server.
func (c *Client) AskMPS(ctx context.Context, daemon *MPS) (*MPSStatus, error) {
	return ask[MPSStatus](ctx, c, v1alpha1.ReasonMPSFailed, CommandAskMPS, encode(daemon))
}

// SetExclusive sets a card's compute mode to EXCLUSIVE_PROCESS or to DEFAULT.
func (c *Client) SetExclusive(ctx context.Context, pciAddress string, exclusive bool) error {
	_, err := change[struct{}](ctx, c, c.Timeout, CommandExclusive, pciAddress, strconv.FormatBool(exclusive))
	return err
}
