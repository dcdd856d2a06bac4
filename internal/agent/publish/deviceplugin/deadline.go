package deviceplugin

import (
	"context"
	"fmt"
	"time"

	"google.golang.org/grpc"
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
)

// admissionDeadline bounds the calls that the kubelet makes while it admits a pod. It sets no deadline itself, and starts no other pod meanwhile.
const admissionDeadline = 5 * time.Second

// limitAdmission answers by the deadline, even if the handler is stuck in the driver.
func limitAdmission(ctx context.Context, request any, call *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
	if call.FullMethod == api.DevicePlugin_PreStartContainer_FullMethodName { // it holds up only its own pod
		return handle(ctx, request)
	}
	ctx, cancel := context.WithTimeout(ctx, admissionDeadline)
	defer cancel()
	type result struct {
		answer any
		err    error
	}
	done := make(chan result, 1)
	go func() {
		answer, err := handle(ctx, request)
		done <- result{answer, err}
	}()
	select {
	case got := <-done:
		return got.answer, got.err
	case <-ctx.Done():
		return nil, fmt.Errorf("the node's GPUs have not answered in %s; `kubectl get gpunodes` says why", admissionDeadline)
	}
}
