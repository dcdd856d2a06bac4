package proc

import (
	"errors"
	"os/exec"
	"syscall"
	"testing"
)

func TestSignalSparesAStrangerWithTheSamePID(t *testing.T) {
	cmd := exec.CommandContext(t.Context(), "sleep", "600")
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	id, err := Identify(cmd.Process.Pid)
	if err != nil {
		t.Fatal(err)
	}
	earlier, earlierBoot := id, id
	earlier.StartTime, earlierBoot.BootID = "1", "another boot"
	for _, stale := range []ID{earlier, earlierBoot, {}} {
		if err := stale.Signal(syscall.SIGKILL); !errors.Is(err, ErrGone) {
			t.Errorf("signal to %+v: got %v, want %v", stale, err, ErrGone)
		}
	}

	if err := id.Signal(syscall.SIGTERM); err != nil {
		t.Fatal(err)
	}
	if err := cmd.Wait(); err == nil || err.Error() != "signal: terminated" {
		t.Errorf("the process ended with %v, want the one signal that was meant for it", err)
	}
	if id.Alive() {
		t.Error("a process that has ended counts as alive")
	}
}

func TestParseStartTime(t *testing.T) {
	const rest = " 1 7 7 0 -1 4194304 90 0 0 0 0 0 0 0 20 0 1 0 4242 5750784 230\n"
	if got, err := parseStartTime("7 (odd) Z name) S" + rest); got != "4242" || err != nil {
		t.Errorf("got %q, %v, want 4242", got, err)
	}
	if _, err := parseStartTime("7 (zombie) Z" + rest); !errors.Is(err, ErrGone) {
		t.Errorf("got %v for a zombie, want %v", err, ErrGone)
	}
}
