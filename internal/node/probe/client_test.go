package probe

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
)

// scripted runs a shell script as the probe: $2 is the root, $3 the command and $4 its argument.
func scripted(t *testing.T, script string) *Client {
	return &Client{Command: []string{"/bin/sh", "-c", "PATH=/usr/bin:/bin; " + script, "probe"}, Root: t.TempDir(), Timeout: time.Minute}
}

func reasonOf(err error) v1alpha1.Reason {
	if failure, known := errors.AsType[*Failure](err); known {
		return failure.Reason
	}
	return ""
}

func TestAnswers(t *testing.T) {
	t.Setenv("CUDA_VISIBLE_DEVICES", "0")
	gpu, err := scripted(t, `echo "{\"result\": {\"uuid\": \"$3 $4$CUDA_VISIBLE_DEVICES\"}}"`).GPU(t.Context(), "0000:01:00.0")
	if err != nil || gpu.UUID != "gpu 0000:01:00.0" {
		t.Errorf("got %+v, %v", gpu, err)
	}
	if _, err := scripted(t, `echo '{"failure": {"reason": "GPULost"}}'`).GPU(t.Context(), "x"); reasonOf(err) != v1alpha1.ReasonGPULost {
		t.Errorf("a failure gives %v", err)
	}
	if err := scripted(t, `echo '{}'`).CheckCUDA(t.Context(), "x", "y"); err == nil {
		t.Error("an empty answer passed the CUDA check")
	}
	if _, err := scripted(t, `echo undefined symbol >&2; exit 127`).Driver(t.Context()); err == nil || !strings.Contains(err.Error(), "undefined symbol") {
		t.Errorf("a crash gives %v", err)
	}
}

func TestACUDAFailureUnderTheMaskIsTriedWithout(t *testing.T) {
	const (
		pass       = `echo '{"result": {}}'`
		fail       = `echo '{"failure": {"reason": "CUDACheckFailed"}}'`
		failMasked = `echo '{"failure": {"reason": "CUDACheckFailed", "masked": true}}'`
		noFabric   = `echo '{"failure": {"reason": "FabricNotReady"}}'`
		hang       = `exec sleep 600`
	)
	for name, test := range map[string]struct {
		masked, unmasked string
		want             v1alpha1.Reason
	}{
		"CUDA rejects the mask":            {failMasked, pass, ""},
		"the second try gives the cause":   {failMasked, noFabric, v1alpha1.ReasonFabricNotReady},
		"the mask is not to blame":         {fail, pass, v1alpha1.ReasonCUDACheckFailed},
		"the card hangs":                   {hang, pass, v1alpha1.ReasonGPUUnresponsive},
		"another card may be what is hung": {failMasked, hang, v1alpha1.ReasonCUDACheckFailed},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			client := scripted(t, `if [ -n "$5" ]; then `+test.masked+`; else `+test.unmasked+`; fi`)
			if test.masked == hang || test.unmasked == hang {
				client.Timeout = 2 * time.Second
			}
			if err := client.CheckCUDA(t.Context(), "uuid", "address"); reasonOf(err) != test.want || (err == nil) != (test.want == "") {
				t.Errorf("got %q (%v), want %q", reasonOf(err), err, test.want)
			}
		})
	}
}

func TestOnlyAKilledProbeIsRunAgainAndOnlyOnce(t *testing.T) {
	for _, test := range []struct {
		signal, times string
		passes        bool
	}{{"KILL", "1", true}, {"KILL", "2", false}, {"SEGV", "1", false}} {
		client := scripted(t, `ulimit -c 0; echo >>"$2/runs"; [ $(wc -l <"$2/runs") -gt `+test.times+` ] || kill -`+test.signal+` $$; echo '{"result": {}}'`)
		if err := client.CheckCUDA(t.Context(), "x", "y"); (err == nil) != test.passes {
			t.Errorf("%+v gives %v", test, err)
		}
	}
}

func TestAHungQuestionHasOneProcessAndDelaysNobody(t *testing.T) {
	// The child outlives the kill and keeps the output open, as a process stuck in the driver would.
	client := scripted(t, `[ "$4" = good ] || { echo >> "$2/started"; (until [ -e "$2/healed" ] || [ ! -d "$2" ]; do sleep 0.05; done) & wait; }; echo '{"result": {}}'`)
	client.Timeout = 2 * time.Second
	for range 5 {
		if _, err := client.GPU(t.Context(), "bad"); reasonOf(err) != v1alpha1.ReasonGPUUnresponsive {
			t.Fatalf("a hang gives %v", err)
		}
	}
	if started, _ := os.ReadFile(filepath.Join(client.Root, "started")); len(started) > 1 {
		t.Errorf("%d processes were started", len(started))
	}
	if _, err := client.GPU(t.Context(), "good"); err != nil {
		t.Errorf("another card gives %v", err)
	}

	if err := os.WriteFile(filepath.Join(client.Root, "healed"), nil, 0o600); err != nil {
		t.Fatal(err)
	}
	if err := wait.PollUntilContextTimeout(t.Context(), 10*time.Millisecond, time.Minute, true, func(context.Context) (bool, error) {
		_, err := client.GPU(t.Context(), "bad")
		return err == nil, nil
	}); err != nil {
		t.Error("the card never came back")
	}
}

func TestNoCardWaitsForAnother(t *testing.T) {
	client := scripted(t, `if [ "$4" = slow ]; then touch "$2/asked"; until [ -e "$2/healed" ] || [ ! -d "$2" ]; do sleep 0.05; done
		else until [ -e "$2/asked" ]; do sleep 0.05; done; fi; echo '{"result": {}}'`)
	client.Timeout, client.Lead = time.Hour, time.Millisecond
	slow := make(chan error)
	go func() {
		_, err := client.GPU(t.Context(), "slow")
		slow <- err
	}()
	if _, err := client.GPU(t.Context(), "quick"); err != nil {
		t.Fatal(err)
	}
	// It is not taken for hung, which could have it reset.
	if err := <-slow; reasonOf(err) != v1alpha1.ReasonWaitingForGPU {
		t.Errorf("the slow card gives %v", err)
	}
}

func TestACardThatIsAlwaysLateIsWaitedForTheNextTime(t *testing.T) {
	// Each time, the slow card answers well after the quick one.
	client := scripted(t, `if [ "$4" = slow ]; then touch "$2/asked"; sleep 0.2; else until rm "$2/asked" 2>/dev/null; do sleep 0.01; done; fi; echo '{"result": {}}'`)
	client.Timeout, client.Lead = time.Hour, time.Millisecond
	if err := wait.PollUntilContextTimeout(t.Context(), 10*time.Millisecond, time.Minute, true, func(ctx context.Context) (bool, error) {
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		go func() { _, _ = client.GPU(ctx, "quick") }()
		_, err := client.GPU(t.Context(), "slow")
		return err == nil, nil
	}); err != nil {
		t.Error("the card is never used")
	}
}
