package network

import (
	"context"
	"net"
	"time"

	"github.com/gpuwright/gpuwright/lab/internal/proc"
)

// DialFunc opens a connection, as net.Dialer.DialContext does.
type DialFunc = func(ctx context.Context, network, address string) (net.Conn, error)

// DialFrom returns a dialer for IP addresses whose connections start in the network of a process.
func DialFrom(process proc.ID) DialFunc {
	return func(ctx context.Context, network, address string) (conn net.Conn, err error) {
		err = process.Within(proc.Network, func() error {
			conn, err = new(net.Dialer).DialContext(ctx, network, address)
			return err
		})
		return conn, err
	}
}

// Reach reports whether something accepts TCP connections at address, as seen from the network of a process.
func Reach(ctx context.Context, from proc.ID, address string) error {
	// Without a limit, a packet that is dropped now is only sent again after seconds.
	ctx, cancel := context.WithTimeout(ctx, 500*time.Millisecond)
	defer cancel()
	conn, err := DialFrom(from)(ctx, "tcp", address)
	if err != nil {
		return err
	}
	return conn.Close()
}
