// Package network builds the lab's private network.
//
// The hub is a network namespace with a bridge, the control plane and the registry. Each node has a namespace of its own,
// joined to the bridge by a veth pair. None has a name, a default route or a link to the host, so every lab can use
// the same addresses, and the network vanishes with the processes in it.
package network

import (
	"net"
	"net/netip"
)

// The lab's addresses.
const (
	// MachineRange covers the hub, the nodes and each node's simulated driver.
	MachineRange = "10.77.0.0/16"
	PodRange     = "10.78.0.0/16"
	ServiceRange = "10.79.0.0/24"

	HubIP        = "10.77.0.1"
	APIServiceIP = "10.79.0.1"
	APIPort      = "6443"
	APIServer    = "https://" + HubIP + ":" + APIPort
	Registry     = HubIP + ":5000"
	Proxy        = HubIP + ":3128"
	// OutsideIP stands for the internet. It is the hub's too, and a node that is behind the proxy has no route to it.
	OutsideIP = "10.77.1.1"

	// MaxNodes is how many nodes the address plan has room for.
	MaxNodes = 240

	linkPrefixBits = 24
	firstNodeHost  = 10
)

// Slot is a node's place in the address plan, from 1 to MaxNodes.
type Slot uint8

// IP returns the node's address.
func (s Slot) IP() netip.Addr { return netip.AddrFrom4([4]byte{10, 77, 0, firstNodeHost + byte(s)}) }

// SlotOf returns the node that an address, its own or a pod's, belongs to, or 0.
func SlotOf(ip netip.Addr) Slot {
	for slot := Slot(1); slot <= MaxNodes; slot++ {
		if ip == slot.IP() || slot.PodRange().Contains(ip) {
			return slot
		}
	}
	return 0
}

// PodRange returns the addresses of the node's pods.
func (s Slot) PodRange() netip.Prefix {
	return netip.PrefixFrom(netip.AddrFrom4([4]byte{10, 78, byte(s), 0}), 24)
}

// hardwareAddr is fixed for an IP address, so that neighbors' caches stay valid across a reboot.
func hardwareAddr(ip netip.Addr) net.HardwareAddr {
	return append(net.HardwareAddr{0x02, 0x00}, ip.AsSlice()...)
}

func ipNet(prefix netip.Prefix) *net.IPNet {
	return &net.IPNet{IP: prefix.Addr().AsSlice(), Mask: net.CIDRMask(prefix.Bits(), prefix.Addr().BitLen())}
}
