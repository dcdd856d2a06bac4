package driver

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/gpuwright/gpuwright/internal/node/manageddriver"
)

// WatchPods calls changed when one of the pods that it is told of, or NVIDIA's own, starts, comes up or ends. Locks and mounts raise no event.
func (m *Manager) WatchPods(ctx context.Context, pods <-chan []string, changed func()) {
	var watched []string
	var seen string
	var tick <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case next := <-pods:
			if !slices.Equal(next, watched) {
				watched, seen = next, ""
			}
		case <-tick:
		}
		var now strings.Builder
		for _, pod := range watched {
			gate := manageddriver.GateOf(m.root, pod)
			fmt.Fprint(&now, gate.Waiting(), gate.Running(), gate.Up())
		}
		containerUp := len(watched) == 0 && manageddriver.ContainerIsUp(m.root)
		if containerUp {
			now.WriteString("containerUp")
		}
		if now.String() != seen {
			seen = now.String()
			changed()
		}
		if tick = nil; len(watched) > 0 || containerUp {
			tick = time.After(time.Second)
		}
	}
}
