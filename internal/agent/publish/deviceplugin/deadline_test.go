package deviceplugin

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"google.golang.org/grpc"
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"
)

func TestAllocateAnswersByItsDeadlineWhileTheDriverHangs(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hang, began := make(chan struct{}), time.Now()
		defer close(hang)
		_, err := limitAdmission(t.Context(), nil, &grpc.UnaryServerInfo{FullMethod: api.DevicePlugin_Allocate_FullMethodName}, func(context.Context, any) (any, error) {
			<-hang
			return &api.AllocateResponse{}, nil
		})
		if took := time.Since(began); err == nil || took != admissionDeadline {
			t.Errorf("got %v after %s", err, took)
		}
	})
}
