package cluster

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/gpuwright/gpuwright/lab/internal/cgroup"
	"github.com/gpuwright/gpuwright/lab/internal/files"
	"github.com/gpuwright/gpuwright/lab/internal/images"
	"github.com/gpuwright/gpuwright/lab/internal/network"
	"github.com/gpuwright/gpuwright/lab/internal/pki"
	"github.com/gpuwright/gpuwright/lab/internal/proc"
	"github.com/gpuwright/gpuwright/lab/internal/spec"
	"github.com/gpuwright/gpuwright/lab/internal/wait"
)

// Up starts the lab and waits until its nodes are Ready. If that fails, nothing is left.
func (l Lab) Up(ctx context.Context, cluster spec.Cluster, nodes []spec.Node) error {
	if err := checkRoom(0, len(nodes)); err != nil {
		return err
	}
	top, err := cgroup.PlanTop(ctx, fmt.Sprintf("%s-%s-%.6s", programName, l.name, rand.Text()))
	if err != nil {
		return err
	}
	s := state{Spec: cluster, Cgroup: top.Group}
	if s.ToolsDir, err = toolsDir(); err != nil {
		return err
	}
	if s.CA, err = pki.NewAuthority(); err != nil {
		return err
	}
	return l.exclusively(ctx, func() error {
		if _, err := l.running(); err == nil {
			return fmt.Errorf("lab %q is already up: remove it with `lab down`, or start another with LAB_NAME", l.name)
		}
		if s.Parts, err = l.Fetch(ctx, cluster.Kubernetes); err != nil {
			return err
		}
		if slices.ContainsFunc(nodes, spec.Node.NeedsCrun) {
			if s.Parts.Crun, err = l.fetchCrun(ctx); err != nil {
				return err
			}
		}
		if err := l.destroy(ctx); err != nil {
			return fmt.Errorf("remove what an earlier lab left: %w", err)
		}
		if err := l.start(ctx, s, top, nodes); err != nil {
			return errors.Join(err, l.destroy(context.WithoutCancel(ctx)))
		}
		return nil
	})
}

func (l Lab) start(ctx context.Context, s state, top cgroup.Top, nodes []spec.Node) error {
	if err := files.WriteJSON(l.path(stateFile), s); err != nil {
		return err
	}
	// Private, because the nodes' disks hold setuid programs and device files.
	if err := errors.Join(os.Mkdir(l.path(nodesDir), 0o700), os.Mkdir(l.path(registryDir), 0o700)); err != nil {
		return err
	}
	if err := top.Create(ctx); err != nil {
		return err
	}
	if err := s.daemonCgroup().Create(); err != nil {
		return err
	}
	// A real control plane and a real GPU do not share their processors with a dozen nodes that boot.
	s.daemonCgroup().Favor(16)

	l.log.Printf("starting Kubernetes %s", s.Spec.Kubernetes)
	registry, err := proc.Daemon{
		Args:    []string{proc.Self, HubCommand, l.dir},
		LogFile: l.path(registryDir, "registry.log"),
		Cgroup:  s.daemonCgroup(),
	}.Start(ctx)
	if err != nil {
		return fmt.Errorf("start the registry in a new network namespace: %w", err)
	}
	s.Hub = registry.ID
	if err := waitForListener(ctx, registry, network.Registry); err != nil {
		return fmt.Errorf("registry: %w", err)
	}
	group, groupCtx := errgroup.WithContext(ctx)
	group.Go(func() error {
		return images.Push(groupCtx, network.DialFrom(s.Hub), s.Parts.Images, s.Parts.GPUSim)
	})
	group.Go(func() error { return l.startProxy(groupCtx, s) })
	group.Go(func() error { return l.controlPlane(s).Start(groupCtx) })
	if err := group.Wait(); err != nil {
		return err
	}
	l.log.Printf("the control plane and the registry are ready")

	if err := l.addNodes(ctx, s, nodes); err != nil {
		return err
	}
	return files.WriteJSON(l.path(stateFile), s)
}

func waitForListener(ctx context.Context, daemon proc.Running, address string) error {
	return wait.Until(ctx, time.Minute, func(ctx context.Context) error {
		if err := daemon.Check(); err != nil {
			return wait.Abort(err)
		}
		return network.Reach(ctx, daemon.ID, address)
	})
}

// AllowPrivileged restarts the API server with that value of its flag.
func (l Lab) AllowPrivileged(ctx context.Context, allow bool) error {
	return l.exclusively(ctx, func() error {
		s, err := l.running()
		if err != nil {
			return err
		}
		s.Spec.AllowPrivileged = allow
		if err := l.controlPlane(s).RestartAPIServer(ctx); err != nil {
			return err
		}
		l.log.Printf("the API server serves with --allow-privileged=%t", allow)
		return files.WriteJSON(l.path(stateFile), s)
	})
}

// Down ends the lab's processes and removes its state, whatever condition it is in.
func (l Lab) Down(ctx context.Context) error {
	return l.exclusively(ctx, func() error { return l.destroy(ctx) })
}

// destroy has no mounts or links to remove: they all live in namespaces that end with the processes.
func (l Lab) destroy(ctx context.Context) error {
	s, err := l.readState()
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	// The supervisors go first, or they would boot their nodes again.
	for _, group := range []cgroup.Group{s.daemonCgroup(), s.Cgroup} {
		if err := group.Destroy(ctx); err != nil {
			return err
		}
	}
	// The state file goes last, so that an interrupted run can be repeated.
	for _, name := range []string{nodesDir, controlPlaneDir, registryDir, stateFile} {
		if err := os.RemoveAll(l.path(name)); err != nil {
			return err
		}
	}
	l.log.Printf("removed lab %q", l.name)
	return nil
}
