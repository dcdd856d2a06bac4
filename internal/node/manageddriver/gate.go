package manageddriver

import (
	"io"
	"os"
	"path"
	"strconv"
	"strings"

	"github.com/gpuwright/gpuwright/internal/model/driverimage"
	"github.com/gpuwright/gpuwright/internal/node/host"
)

// maxLog is how much of the end of a run's log is read.
const maxLog = 256 << 10

// Gate is the agent's side of driverimage's gate.sh, for one pod.
type Gate struct {
	root host.Root
	dir  string
}

// GateOf returns the gate of the pods of this DaemonSet.
func GateOf(root host.Root, pod string) Gate {
	return Gate{root, path.Join(driverimage.GatesDir, path.Base(pod))}
}

// File is the path of one of the handshake's files.
func (g Gate) File(name string) string { return path.Join(g.dir, name) }

// Waiting reports whether the pod waits for a go-ahead.
func (g Gate) Waiting() bool { return g.root.Locked(g.File("waiting.lock")) }

// Running reports whether the pod runs the driver's script.
func (g Gate) Running() bool { return g.root.Locked(g.File("running.lock")) }

// Taken reports whether the pod has used the go-ahead. It is running by then, unless it has ended.
func (g Gate) Taken() bool { return g.root.Exists(g.File("taken")) }

func (g Gate) pid() int {
	pid, _ := strconv.Atoi(g.root.Value(g.File("pid")))
	return pid
}

// Up reports whether the script has mounted its root, which it does once the driver and its daemons are up.
func (g Gate) Up() bool { return g.Running() && g.root.IsRootOf(driverimage.Root, g.pid()) }

// Reset forgets that a go-ahead was used.
func (g Gate) Reset() error { return g.root.RemoveAll(g.File("taken")) }

// Close withdraws a go-ahead that has not been used.
func (g Gate) Close() error { return g.root.RemoveAll(g.File("go")) }

// Open gives the go-ahead, and never a second one, which would let the container's next start through.
func (g Gate) Open(environment []string) error {
	// In this order, since the pod renames the one to the other.
	if g.root.Exists(g.File("go")) || g.Taken() {
		return nil
	}
	var lines strings.Builder
	for _, variable := range environment {
		if !strings.Contains(variable, "\n") {
			lines.WriteString(variable + "\n")
		}
	}
	return g.root.Replace(host.File{Path: g.File("go"), Content: []byte(lines.String()), Mode: 0o600})
}

// Signal sends a signal to the driver's script, if that runs.
func (g Gate) Signal(signal os.Signal) {
	pid := g.pid()
	if pid <= 1 {
		return
	}
	// The handle is taken before the lock is seen held, so it cannot be that of a later process with the same number.
	if process, err := os.FindProcess(pid); err == nil {
		if g.Running() {
			_ = process.Signal(signal) // it may have ended meanwhile
		}
		_ = process.Release()
	}
}

// Log returns the end of the last run's output.
func (g Gate) Log() string {
	file, err := g.root.Open(g.File("log"))
	if err != nil {
		return ""
	}
	defer func() { _ = file.Close() }()
	_, _ = file.Seek(-maxLog, io.SeekEnd) // a shorter one is read from its start
	content, _ := io.ReadAll(io.LimitReader(file, maxLog))
	return string(content)
}
