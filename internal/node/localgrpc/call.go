// Package localgrpc calls the gRPC services on a host's Unix sockets.
package localgrpc

import (
	"context"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"

	"github.com/gpuwright/gpuwright/internal/node/host"
)

// Call makes gRPC calls to a socket on the host, within the time that any local service should take.
func Call[T any](ctx context.Context, root host.Root, socket string, calls func(context.Context, *grpc.ClientConn) (T, error)) (result T, err error) {
	address, err := root.Path(socket)
	if err != nil {
		return result, err
	}
	conn, err := grpc.NewClient("unix://"+address, grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(16<<20))) // as the kubelet's own client
	if err != nil {
		return result, err
	}
	defer func() { _ = conn.Close() }()
	ctx, cancel := context.WithTimeout(ctx, callTimeout)
	defer cancel()
	return calls(ctx, conn)
}

const callTimeout = 10 * time.Second
