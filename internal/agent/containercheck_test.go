package agent

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	deviceplugin "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/gpuwright/gpuwright/internal/node/cri"
	"github.com/gpuwright/gpuwright/internal/node/probe"
)

func TestOnlyARepeatedFailureBesideAWorkingControlCondemnsAMethod(t *testing.T) {
	refused, noDevice, slow := &cri.TrialFailure{Refusal: "hook failed"}, &cri.TrialFailure{ExitCode: probe.ExitNoDevice}, context.DeadlineExceeded
	for name, test := range map[string]struct {
		results []error
		want    string
	}{
		"it works":                     {[]error{nil}, "true <nil>"},
		"it fails once":                {[]error{refused, noDevice, nil}, "true <nil>"},
		"it fails twice":               {[]error{refused, noDevice, refused}, "false hook failed"},
		"the nodes stay closed":        {[]error{noDevice, noDevice, noDevice}, "false an ordinary user cannot open the GPU's device nodes in it"},
		"no container starts":          {[]error{refused, refused}, "false <nil>"},
		"the runtime is slow":          {[]error{slow}, "false <nil>"},
		"the runtime goes away midway": {[]error{refused, noDevice, slow}, "false <nil>"},
	} {
		tried := 0
		passed, failure := judgeTrials(&deviceplugin.ContainerAllocateResponse{}, func(answer *deviceplugin.ContainerAllocateResponse) error {
			if tried++; (answer == nil) != (tried == 2) {
				t.Errorf("%s: trial %d has the answer %v", name, tried, answer)
			}
			return test.results[tried-1]
		})
		if got := fmt.Sprint(passed, failure); got != test.want || tried != len(test.results) {
			t.Errorf("%s: got %q after %d trials", name, got, tried)
		}
	}
}

func TestAFailureHasToLastWherePodsMayRunAndOnlyAPassEndsIt(t *testing.T) {
	failure, now := errors.New("hook failed"), time.Now()
	if !(containerCheck{}).after(failure, false, now).confirmed {
		t.Error("a node that has just booted goes on with a method that fails")
	}
	suspected := containerCheck{}.after(failure, true, now)
	if suspected.confirmed || suspected.after(nil, true, now).confirmed || !suspected.retry.After(now) {
		t.Errorf("one failure gives %+v", suspected)
	}
	if confirmed := suspected.after(failure, true, now); !confirmed.confirmed || !confirmed.after(nil, true, now).confirmed {
		t.Errorf("two failures give %+v, or a trial with no result ends that", confirmed)
	}
}
