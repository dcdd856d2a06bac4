package network

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/gpuwright/gpuwright/lab/internal/proc"
)

const (
	bridgeName  = "br0"
	nodeNICName = "eth0"
)

var (
	hubIP   = netip.MustParseAddr(HubIP)
	outside = netip.MustParsePrefix(OutsideIP + "/32")
)

// SetUpHub makes the bridge in the caller's network namespace, which must be new.
func SetUpHub() error {
	// A new namespace has its loopback interface down. Anything else may be the host's network.
	if loopback, err := netlink.LinkByName("lo"); err != nil || loopback.Attrs().Flags&net.FlagUp != 0 {
		return errors.Join(errors.New("the hub needs a network namespace of its own"), err)
	}
	bridge := &netlink.Bridge{LinkAttrs: netlink.NewLinkAttrs()}
	bridge.Name, bridge.HardwareAddr = bridgeName, hardwareAddr(hubIP)
	if err := netlink.LinkAdd(bridge); err != nil {
		return fmt.Errorf("make a bridge (the kernel needs CONFIG_BRIDGE): %w", err)
	}
	return errors.Join(setUpRouter(bridgeName, hubIP), raise("lo", outside))
}

// RouteOutside lets a node that is plugged in reach OutsideIP.
func RouteOutside(node proc.ID) error {
	return node.Within(proc.Network, func() error { return route(outside, hubIP) })
}

// Plug connects the new network namespace of the process node to the hub, replacing the link of an earlier boot.
// The node also answers on localIP, which only it and its pods reach.
func Plug(hub, node proc.ID, slot Slot, localIP netip.Addr) error {
	if err := hub.Within(proc.Network, func() error { return addPort(node, slot) }); err != nil {
		return err
	}
	return node.Within(proc.Network, func() error {
		if err := setUpRouter(nodeNICName, slot.IP()); err != nil {
			return err
		}
		if err := raise("lo", netip.PrefixFrom(localIP, localIP.BitLen())); err != nil {
			return err
		}
		// The hub knows where other nodes' pods are. Services need some route before kube-proxy rewrites them.
		return errors.Join(route(netip.MustParsePrefix(PodRange), hubIP), route(netip.MustParsePrefix(ServiceRange), hubIP))
	})
}

func addPort(node proc.ID, slot Slot) error {
	bridge, err := netlink.LinkByName(bridgeName)
	if err != nil {
		return fmt.Errorf("find the hub's bridge: %w", err)
	}
	attrs := netlink.NewLinkAttrs()
	attrs.Name, attrs.MasterIndex, attrs.Flags = fmt.Sprintf("node%d", slot), bridge.Attrs().Index, net.FlagUp

	// The kernel takes its time to remove the links of a dead namespace.
	if old, err := netlink.LinkByName(attrs.Name); err == nil {
		if err := netlink.LinkDel(old); err != nil && !errors.Is(err, unix.ENODEV) {
			return fmt.Errorf("remove the link of the last boot: %w", err)
		}
	}
	veth := netlink.NewVeth(attrs)
	veth.PeerName, veth.PeerHardwareAddr, veth.PeerNamespace = nodeNICName, hardwareAddr(slot.IP()), netlink.NsPid(node.PID)
	if err := netlink.LinkAdd(veth); err != nil {
		return fmt.Errorf("make a veth pair (the kernel needs CONFIG_VETH): %w", err)
	}
	return route(slot.PodRange(), slot.IP())
}

// setUpRouter gives the current namespace its address and lets it forward packets.
func setUpRouter(linkName string, ip netip.Addr) error {
	loopback, err := netlink.LinkByName("lo")
	if err == nil {
		err = netlink.LinkSetUp(loopback)
	}
	if err != nil {
		return fmt.Errorf("bring up the loopback interface: %w", err)
	}
	if err := raise(linkName, netip.PrefixFrom(ip, linkPrefixBits)); err != nil {
		return err
	}
	// This setting belongs to the network namespace of the thread that opens it.
	return os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("1"), 0o644)
}

func raise(linkName string, address netip.Prefix) error {
	link, err := netlink.LinkByName(linkName)
	if err == nil {
		err = errors.Join(netlink.AddrAdd(link, &netlink.Addr{IPNet: ipNet(address)}), netlink.LinkSetUp(link))
	}
	if err != nil {
		return fmt.Errorf("give %s the address %s: %w", linkName, address, err)
	}
	return nil
}

func route(destination netip.Prefix, gateway netip.Addr) error {
	if err := netlink.RouteReplace(&netlink.Route{Dst: ipNet(destination), Gw: gateway.AsSlice()}); err != nil {
		return fmt.Errorf("route %s through %s: %w", destination, gateway, err)
	}
	return nil
}
