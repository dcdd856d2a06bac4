package host_test

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path"
	"runtime/pprof"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/gpuwright/gpuwright/internal/node/host"
	"github.com/gpuwright/gpuwright/internal/node/host/hosttest"
)

// blockedReads counts the goroutines that are inside Root.ReadFile.
func blockedReads(t *testing.T) int {
	var stacks bytes.Buffer
	if err := pprof.Lookup("goroutine").WriteTo(&stacks, 2); err != nil {
		t.Fatal(err)
	}
	return bytes.Count(stacks.Bytes(), []byte("host.Root.ReadFile("))
}

func TestAHungCardKeepsOneThread(t *testing.T) {
	const hungFile = "/proc/driver/nvidia/gpus/hung/information"
	h := hosttest.New(t)
	h.Write("/proc/driver/nvidia/gpus/good/information", "Device Minor: \t 1\n")
	h.Mkdir(path.Dir(hungFile))
	// To open a FIFO that has no writer blocks a thread in the kernel, as a hung card does.
	if err := unix.Mkfifo(h.At(hungFile), 0o600); err != nil {
		t.Fatal(err)
	}
	for range 2 {
		var callers sync.WaitGroup
		for range 10 {
			callers.Go(func() {
				if _, err := h.DeviceMinorWithin("hung"); !errors.Is(err, host.ErrHung) {
					t.Errorf("the hung card gives %v", err)
				}
			})
		}
		callers.Wait()
	}
	if blocked := blockedReads(t); blocked != 1 {
		t.Errorf("%d reads are blocked, want 1", blocked)
	}
	if minor, err := h.DeviceMinorWithin("good"); minor != 1 || err != nil {
		t.Errorf("the other card gives %d, %v", minor, err)
	}

	writer, err := os.OpenFile(h.At(hungFile), os.O_WRONLY, 0)
	if err != nil {
		t.Fatal(err)
	}
	h.Remove(hungFile)
	h.Write(hungFile, "Device Minor: \t 7\n")
	_ = writer.Close()
	if err := wait.PollUntilContextTimeout(t.Context(), time.Millisecond, time.Minute, true, func(context.Context) (bool, error) {
		minor, _ := h.DeviceMinorWithin("hung")
		return minor == 7, nil
	}); err != nil {
		t.Error("the card is still taken for hung after it has answered")
	}
}
