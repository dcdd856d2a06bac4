package main

import (
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"
)

func TestTheWatchdogKillsAProcessThatIsFrozenOrStuck(t *testing.T) {
	if state := os.Getenv("WATCHED_STATE"); state != "" {
		if err := startWatchdog(100*time.Millisecond, func() bool { return state == "stuck" }); err != nil {
			t.Fatal(err)
		}
		if state == "frozen" {
			_ = syscall.Kill(os.Getpid(), syscall.SIGSTOP)
		}
		<-time.After(time.Minute)
		return
	}
	for _, state := range []string{"frozen", "stuck"} {
		child := exec.CommandContext(t.Context(), os.Args[0], "-test.run="+t.Name())
		child.Env = append(os.Environ(), "WATCHED_STATE="+state)
		if output, err := child.CombinedOutput(); err == nil || err.Error() != "signal: killed" {
			t.Errorf("the %s process ended with %v: %s", state, err, output)
		}
	}
}
