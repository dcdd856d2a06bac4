package proc

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"os/exec"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/gpuwright/gpuwright/lab/internal/cgroup"
	"github.com/gpuwright/gpuwright/lab/internal/files"
)

const (
	// Self is the running program, even when its file has been rebuilt since it started.
	Self = "/proc/self/exe"
	// SystemPath is the PATH of everything that runs inside the lab.
	SystemPath = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
	// LaunchCommand is the hidden command of the lab that must call Launch.
	LaunchCommand = "launch-daemon"

	cgroupVariable = "LAB_CGROUP"
)

// Daemon is a program that outlives the command that starts it.
type Daemon struct {
	Args    []string
	LogFile string
	// Cgroup holds the daemon and its descendants, so that they can be found whatever becomes of their parents.
	Cgroup cgroup.Group
	// Network is a process whose network the daemon joins. If it is zero, the daemon gets an empty one.
	Network ID
}

// Running is a daemon that has been started.
type Running struct {
	ID      ID     `json:"id"`
	LogFile string `json:"logFile"`
}

// Check returns an error with the end of the daemon's log if it has ended.
func (r Running) Check() error {
	if r.ID.Alive() {
		return nil
	}
	return fmt.Errorf("%w%s", ErrGone, files.Tail(r.LogFile))
}

// Start starts the daemon, which shares no terminal or stream with the caller.
func (d Daemon) Start(ctx context.Context) (Running, error) {
	log, err := os.OpenFile(d.LogFile, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644)
	if err != nil {
		return Running{}, err
	}
	defer func() { _ = log.Close() }()

	cmd := SelfCommand(context.WithoutCancel(ctx), append([]string{LaunchCommand}, d.Args...)...)
	cmd.Env = append(cmd.Env, cgroupVariable+"="+strings.Join(d.Cgroup, "\n"))
	cmd.Stdout, cmd.Stderr = log, log
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if d.Network == (ID{}) {
		cmd.SysProcAttr.Cloneflags = syscall.CLONE_NEWNET
		err = cmd.Start()
	} else {
		err = d.Network.Within(Network, cmd.Start)
	}
	if err != nil {
		return Running{}, err
	}
	id, err := Identify(cmd.Process.Pid)
	go func() { _ = cmd.Wait() }()
	if err != nil {
		return Running{}, fmt.Errorf("%w%s", err, files.Tail(d.LogFile))
	}
	return Running{ID: id, LogFile: d.LogFile}, nil
}

// Launch is the first step of every daemon: it joins the daemon's cgroup and becomes the program in args.
// Were the parent to do the joining, it could die first and leave a process that nothing tracks.
func Launch(args []string) error {
	dirs := os.Getenv(cgroupVariable)
	if dirs == "" || len(args) == 0 {
		return errors.New("this command is internal to the lab")
	}
	if err := cgroup.Group(strings.Split(dirs, "\n")).Add(os.Getpid()); err != nil {
		return err
	}
	// A pipe that the caller had inherited would stay open for the life of the lab. Linux before 5.11 refuses this.
	_ = unix.CloseRange(3, math.MaxUint32, unix.CLOSE_RANGE_CLOEXEC)

	path := args[0]
	if path == Self {
		args[0] = "lab"
	}
	return fmt.Errorf("run %s: %w", path, syscall.Exec(path, args, cleanEnvironment()))
}

// SelfCommand prepares another run of the lab's program, with a clean environment.
func SelfCommand(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, Self, args...)
	cmd.Args[0] = "lab"
	cmd.Dir = "/"
	cmd.Env = cleanEnvironment()
	return cmd
}

// cleanEnvironment keeps only GOGC, with which a caller can spend memory to save the control plane's CPU.
func cleanEnvironment() []string { return []string{SystemPath, "GOGC=" + os.Getenv("GOGC")} }
