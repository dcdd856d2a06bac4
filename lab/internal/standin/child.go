package standin

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/gpuwright/gpuwright/lab/internal/wait"
)

// respawnDelay is how long k0s and RKE2 leave a child dead.
const respawnDelay = 5 * time.Second

// child is a program that never outlives its stand-in.
type child struct {
	path string
	args []string
	// title, if set, is all that the child's command line shows: that of the program in which the real one is embedded.
	title string
}

// run returns how the child ended, which is never well.
func (c child) run(ctx context.Context) error {
	cmd := exec.CommandContext(ctx, c.path, c.args...)
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) }
	cmd.WaitDelay = 2 * time.Second
	start := cmd.Start
	if c.title != "" {
		start = func() error { return startTitled(ctx, cmd, c.title) }
	}
	if err := start(); err != nil {
		return err
	}
	_ = cmd.Wait() // How it ended is in ProcessState.
	return fmt.Errorf("%s exited: %s", c.path, cmd.ProcessState)
}

// keepRunning starts the child again whenever it ends, until ctx does.
func (c child) keepRunning(ctx context.Context) error {
	for {
		log.Print(c.run(ctx))
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(respawnDelay):
		}
	}
}

// startTitled starts a kubelet whose flags do not show in /proc.
//
// When the last argument has lost its final NUL, Linux takes that for setproctitle and shows only the first. Should the
// kubelet read its arguments later than that, the last one runs on into the first variable and still sets a verbosity of 0.
func startTitled(ctx context.Context, cmd *exec.Cmd, title string) error {
	cmd.Args[0] = title
	cmd.Args = append(cmd.Args, "--v=0")
	cmd.Env = append([]string{"0"}, os.Environ()...)
	if err := cmd.Start(); err != nil {
		return err
	}
	dir := "/proc/" + strconv.Itoa(cmd.Process.Pid)
	var end int64
	if err := wait.Until(ctx, 10*time.Second, func(context.Context) (err error) {
		end, err = endOfArguments(dir)
		return err
	}); err != nil {
		return err
	}
	memory, err := os.OpenFile(dir+"/mem", os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = memory.WriteAt([]byte("0"), end-1)
	return errors.Join(err, memory.Close())
}

func endOfArguments(procDir string) (int64, error) {
	stat, err := os.ReadFile(procDir + "/stat")
	if err != nil {
		return 0, err
	}
	const argEndField = 46 // counted from the end of the command name
	fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
	if len(fields) <= argEndField || fields[argEndField] == "0" {
		return 0, errors.New("the kernel has not laid out the child's arguments")
	}
	return strconv.ParseInt(fields[argEndField], 10, 64)
}

// awaitSocket keeps a kubelet from starting, and at once giving up, before its runtime listens.
func awaitSocket(ctx context.Context, socket string) error {
	log.Printf("waiting for containerd at %s", socket)
	return wait.Until(ctx, 15*time.Minute, func(ctx context.Context) error {
		conn, err := new(net.Dialer).DialContext(ctx, "unix", socket)
		if err != nil {
			return err
		}
		return conn.Close()
	})
}
