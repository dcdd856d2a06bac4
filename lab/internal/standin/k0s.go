package standin

import (
	"context"
	"errors"
	"log"
	"os"
	"time"

	"github.com/fsnotify/fsnotify"
	"golang.org/x/sync/errgroup"

	"github.com/gpuwright/gpuwright/lab/internal/files"
)

const (
	k0sSocket = "/run/k0s/containerd.sock"
	// k0sDebounce is how long the drop-ins must be left alone before containerd is restarted.
	k0sDebounce = 3 * time.Second
)

// runK0s supervises containerd and the kubelet, and outlives both.
func runK0s(ctx context.Context, settings Settings) error {
	config := k0sConfig{
		defaults: Dir + "/containerd-cri.toml", dropIns: "/etc/k0s/containerd.d",
		main: "/etc/k0s/containerd.toml", cri: "/run/k0s/containerd-cri.toml",
		version3: settings.KubernetesMinor >= 36 && settings.Containerd2,
	}
	kubeletConfig, err := os.ReadFile(Dir + "/kubelet.yaml")
	if err != nil {
		return err
	}
	tree := files.NewTree("/")
	tree.Write("run/k0s/kubelet/config.yaml", string(kubeletConfig), 0o644)
	tree.Dir(config.dropIns, 0o755)
	if err := errors.Join(tree.Err(), config.write()); err != nil {
		return err
	}
	watcher, err := fsnotify.NewWatcher()
	if err != nil {
		return err
	}
	defer func() { _ = watcher.Close() }()
	if err := watcher.Add(config.dropIns); err != nil {
		return err
	}

	containerd := child{path: "/var/lib/k0s/bin/containerd", args: []string{
		"--root=/var/lib/k0s/containerd", "--state=/run/k0s/containerd", "--address=" + k0sSocket, "--config=" + config.main,
	}}
	kubelet := child{path: "/var/lib/k0s/bin/kubelet", args: append([]string{"--config=/run/k0s/kubelet/config.yaml"}, settings.KubeletFlags...)}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		for ctx.Err() == nil {
			untilChange, restart := context.WithCancel(ctx)
			go func() {
				defer restart()
				awaitNewConfig(ctx, watcher, config)
			}()
			if err := containerd.keepRunning(untilChange); err != nil {
				return err
			}
		}
		return nil
	})
	group.Go(func() error {
		if err := awaitSocket(ctx, k0sSocket); err != nil {
			return err
		}
		return kubelet.keepRunning(ctx)
	})
	return group.Wait()
}

// awaitNewConfig returns when the drop-ins have been touched and the configuration written again, even if it is the same.
func awaitNewConfig(ctx context.Context, watcher *fsnotify.Watcher, config k0sConfig) {
	var settled <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case err := <-watcher.Errors:
			log.Printf("watch the drop-ins: %v", err)
		case event := <-watcher.Events:
			if event.Op != fsnotify.Chmod {
				settled = time.After(k0sDebounce)
			}
		case <-settled:
			err := config.write()
			if err == nil {
				return
			}
			log.Printf("containerd keeps its configuration: %v", err)
		}
	}
}
