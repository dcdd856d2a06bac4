package agent

import (
	"os/exec"
	"syscall"
	"testing"
)

func TestAStandbyKillsOnlyWhatItsOwnPodHasLeft(t *testing.T) {
	for podUID, want := range map[string]string{"ours": "signal: killed", "another": "signal: terminated"} {
		// Its first line shows that the program, and so its environment, is in place.
		earlier := exec.CommandContext(t.Context(), "sh", "-c", "echo; read -r _")
		earlier.Env = []string{PodUIDVariable + "=" + podUID}
		_, _ = earlier.StdinPipe()
		output, _ := earlier.StdoutPipe()
		if err := earlier.Start(); err != nil {
			t.Fatal(err)
		}
		if _, err := output.Read(make([]byte, 1)); err != nil {
			t.Fatal(err)
		}
		(&Standby{Root: "/", PodUID: "ours"}).killOrphans([]int{earlier.Process.Pid})
		_ = earlier.Process.Signal(syscall.SIGTERM)
		if err := earlier.Wait(); err == nil || err.Error() != want {
			t.Errorf("the process of pod %s ended with %v, want %s", podUID, err, want)
		}
	}
}
