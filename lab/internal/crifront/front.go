// Package crifront makes a containerd answer over CRI as another runtime does.
package crifront

import (
	"context"
	"errors"
	"io"
	"net"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/protobuf/types/known/emptypb"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

const maxMessageBytes = 16 << 20

// Serve passes each call on to the containerd at the socket backend, with the changes that make it runtime's, until ctx ends.
func Serve(ctx context.Context, listener net.Listener, backend string, runtime Runtime) error {
	conn, err := grpc.NewClient("unix://"+backend, grpc.WithTransportCredentials(insecure.NewCredentials()),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxMessageBytes)))
	if err != nil {
		return errors.Join(err, listener.Close())
	}
	defer func() { _ = conn.Close() }()
	server := grpc.NewServer(grpc.MaxRecvMsgSize(maxMessageBytes), grpc.UnknownServiceHandler(func(_ any, caller grpc.ServerStream) error {
		return relay(caller, conn, runtime)
	}))
	defer context.AfterFunc(ctx, server.Stop)()
	return server.Serve(listener)
}

// relay handles one call. Every call of CRI has one request, and one response or a stream of them.
func relay(caller grpc.ServerStream, conn *grpc.ClientConn, runtime Runtime) error {
	method, _ := grpc.MethodFromServerStream(caller)
	request, response := messages(method)
	if err := caller.RecvMsg(request); err != nil {
		return err
	}
	if err := runtime.editRequest(request); err != nil {
		return err
	}
	backend, err := conn.NewStream(caller.Context(), &grpc.StreamDesc{ServerStreams: true}, method)
	if err != nil {
		return err
	}
	if err := backend.SendMsg(request); err != nil {
		return err
	}
	for {
		if err := backend.RecvMsg(response); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		if err := runtime.editResponse(response); err != nil {
			return err
		}
		if err := caller.SendMsg(response); err != nil {
			return err
		}
	}
}

// messages returns the types of a call. Those that are never edited pass as the unknown fields of an empty message.
func messages(method string) (request, response any) {
	request, response = new(emptypb.Empty), new(emptypb.Empty)
	switch method {
	case cri.RuntimeService_Version_FullMethodName:
		response = new(cri.VersionResponse)
	case cri.RuntimeService_Status_FullMethodName:
		response = new(cri.StatusResponse)
	case cri.RuntimeService_RunPodSandbox_FullMethodName:
		request = new(cri.RunPodSandboxRequest)
	case cri.RuntimeService_CreateContainer_FullMethodName:
		request = new(cri.CreateContainerRequest)
	case cri.ImageService_PullImage_FullMethodName:
		request = new(cri.PullImageRequest)
	}
	return request, response
}
