package agent

import (
	"context"
	"fmt"
	"testing"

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
