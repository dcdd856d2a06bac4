package agent

import (
	"context"
	"crypto/rand"
	"log/slog"
	"os"
	"path"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/gpuwright/gpuwright/api/v1alpha1"
	"github.com/gpuwright/gpuwright/internal/base/imagepaths"
	"github.com/gpuwright/gpuwright/internal/node/host"
)

// The variables that hold the name of an agent's node, and the UID of its pod.
const (
	NodeNameVariable = "NODE_NAME"
	PodUIDVariable   = "POD_UID"
)

// Standby is a new agent while the one before it still runs. The DaemonSet deletes the old pod once the new one is ready,
// so the new one is ready only when the node's scheduling is paused. It touches neither the host nor the report.
type Standby struct {
	Root   host.Root
	Link   *Link
	PodUID string

	ready atomic.Bool
}

// Ready reports whether the old agent may go.
func (s *Standby) Ready() bool { return s.ready.Load() }

// Wait returns once no older agent runs on the node, or ctx has ended.
func (s *Standby) Wait(ctx context.Context) {
	started := s.Root.Started(os.Getpid())
	older := func(pid int) bool {
		theirs := s.Root.Started(pid)
		return theirs > 0 && (theirs < started || theirs == started && pid < os.Getpid())
	}
	agents := otherAgents(s.Root, s.Link.name)
	if !slices.ContainsFunc(agents, older) {
		return
	}
	s.killOrphans(agents)
	slog.Info("waiting for the running agent to stop")
	defer s.ready.Store(false)
	var group sync.WaitGroup
	defer group.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	group.Go(func() { s.Link.Run(ctx, func() {}) })
	group.Go(func() { s.keepRequest(ctx) })
	_ = wait.PollUntilContextCancel(ctx, pausePoll, true, func(context.Context) (bool, error) { return !slices.ContainsFunc(agents, older), nil })
}

// killOrphans ends the earlier agents of our own pod. A runtime that restarts under load can lose a container and leave its process, which nobody else would stop.
func (s *Standby) killOrphans(agents []int) {
	for _, pid := range agents {
		if slices.Equal(s.Root.Environment(pid, PodUIDVariable), []string{PodUIDVariable + "=" + s.PodUID}) {
			slog.Warn("killing an agent that the runtime has lost", "pid", pid, "err", syscall.Kill(pid, syscall.SIGKILL))
		}
	}
}

// keepRequest asks for a pause. It asks again after one of the old agent's own, and after the controller has let it run out.
func (s *Standby) keepRequest(ctx context.Context) {
	const renewal = 2 * time.Minute
	var asked time.Time
	wait.UntilWithContext(ctx, func(ctx context.Context) {
		status := s.Link.status()
		s.ready.Store(status.Paused() && status.PauseRequest.Replacement)
		if age := time.Since(asked); s.Link.Node() != nil && (status.PauseRequest == nil && age > firstRetry || age > renewal) {
			s.ready.Store(false)
			asked = time.Now()
			if err := s.Link.requestPause(ctx, v1alpha1.PauseRequest{ID: rand.Text(), Replacement: true}); err != nil && ctx.Err() == nil {
				slog.Warn("the request for a pause was not written", "err", err)
			}
		}
	}, pausePoll)
}

// otherAgents finds the node's agents but this one. A host also shows those of the nodes that are containers on it.
func otherAgents(root host.Root, nodeName string) []int {
	return slices.DeleteFunc(root.PIDs(), func(pid int) bool {
		return pid == os.Getpid() || root.Executable(pid) != path.Base(imagepaths.Daemon) || !slices.Contains(root.Command(pid), v1alpha1.ComponentAgent) ||
			!slices.Contains(root.Environment(pid, NodeNameVariable), NodeNameVariable+"="+nodeName)
	})
}
