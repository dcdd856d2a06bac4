package deviceplugin

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log/slog"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/fsnotify/fsnotify"
	"google.golang.org/grpc"
	api "k8s.io/kubelet/pkg/apis/deviceplugin/v1beta1"

	"github.com/gpuwright/gpuwright/internal/node/kubelet"
)

const (
	firstRetry = 50 * time.Millisecond
	lastRetry  = 2 * time.Second
	// patience is how long the kubelet may be away, as in a restart, before that is a failure.
	patience = 20 * time.Second
)

// Serve keeps the plugin registered while it is offering, until ctx ends. It calls notify with nil at each registration,
// and with the cause while registration keeps failing.
func (p *Plugin) Serve(ctx context.Context, notify func(error)) {
	retry, lastGood := firstRetry, time.Now()
	for ctx.Err() == nil {
		current, changed := p.snapshot()
		if current.Stance != Offering {
			select {
			case <-ctx.Done():
			case <-changed:
			}
			retry, lastGood = firstRetry, time.Now()
			continue
		}
		err := p.serveOneKubelet(ctx, current, func() { notify(nil) })
		if err == nil {
			retry, lastGood = firstRetry, time.Now()
		} else if ctx.Err() == nil && time.Since(lastGood) > patience {
			notify(err)
		}
		select {
		case <-ctx.Done():
		case <-time.After(retry):
			retry = min(2*retry, lastRetry)
		}
	}
}

// serveOneKubelet registers, and returns nil when that registration has ended.
func (p *Plugin) serveOneKubelet(ctx context.Context, begun state, registered func()) error {
	dir, err := p.Root.Path(begun.Dir)
	if err != nil {
		return err
	}
	socket := filepath.Join(dir, kubelet.PluginSocket(p.resource))
	if err := os.Remove(socket); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "unix", socket)
	if err != nil {
		return err
	}
	session, end := context.WithCancel(ctx)
	defer end()
	// The kubelet holds ListAndWatch open for as long as it counts on us.
	server := grpc.NewServer(grpc.UnaryInterceptor(limitAdmission), grpc.StreamInterceptor(func(service any, stream grpc.ServerStream, _ *grpc.StreamServerInfo, handle grpc.StreamHandler) error {
		defer end()
		return handle(service, stream)
	}))
	api.RegisterDevicePluginServer(server, p)
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		defer end()
		_ = server.Serve(listener)
	}()
	// Closing the listener removes the socket, which must not happen to the next session's.
	defer func() { server.Stop(); <-stopped }()

	watcher, err := fsnotify.NewWatcher()
	if err == nil {
		defer func() { _ = watcher.Close() }()
		err = watcher.Add(dir)
	}
	var events <-chan fsnotify.Event
	if err == nil {
		events = watcher.Events
	} // else the host is out of inotify watches, and the end of the stream has to do

	request := &api.RegisterRequest{Version: api.Version, Endpoint: kubelet.PluginSocket(p.resource), ResourceName: p.resource, Options: p.options()}
	if err := kubelet.RegisterPlugin(ctx, p.Root, begun.Dir, request); err != nil {
		return fmt.Errorf("registering with the kubelet in %s: %w", begun.Dir, err)
	}
	slog.Info("registered with the kubelet", "resource", p.resource)
	registered()
	for {
		current, changed := p.snapshot()
		if current.epoch != begun.epoch {
			return nil
		}
		select {
		case <-changed:
		case <-session.Done():
			return nil
		case event := <-events:
			// A starting kubelet deletes every socket here.
			if event.Name == socket && event.Has(fsnotify.Remove) {
				return nil
			}
		}
	}
}
