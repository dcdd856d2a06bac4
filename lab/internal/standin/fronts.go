package standin

import (
	"context"
	"errors"
	"io/fs"
	"maps"
	"net"
	"os"
	"path/filepath"
	"slices"

	"github.com/gpuwright/gpuwright/lab/internal/crifront"
	"github.com/gpuwright/gpuwright/lab/internal/files"
)

// The sockets of the fronts, and that of the containerd which does their work.
const (
	CRIOSocket       = "/var/run/crio/crio.sock"
	CRIDockerdSocket = "/run/cri-dockerd.sock"
	BackendSocket    = "/run/lab/backend/socket"
)

func runCRIO(ctx context.Context, settings Settings) error {
	return serveFront(ctx, CRIOSocket, crifront.CRIO(settings.KubernetesMinor, settings.PauseImage))
}

func runCRIDockerd(ctx context.Context, settings Settings) error {
	var daemon struct {
		Runtimes map[string]any `json:"runtimes"`
	}
	if err := files.ReadJSON("/etc/docker/daemon.json", &daemon); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return serveFront(ctx, CRIDockerdSocket, crifront.CRIDockerd(settings.PauseImage, slices.Collect(maps.Keys(daemon.Runtimes))))
}

func serveFront(ctx context.Context, socket string, runtime crifront.Runtime) error {
	if err := errors.Join(os.MkdirAll(filepath.Dir(socket), 0o755), os.RemoveAll(socket)); err != nil {
		return err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "unix", socket)
	if err != nil {
		return err
	}
	if err := notifyReady(ctx); err != nil {
		return errors.Join(err, listener.Close())
	}
	return crifront.Serve(ctx, listener, BackendSocket, runtime)
}

// notifyReady lets systemd start the kubelet.
func notifyReady(ctx context.Context) error {
	conn, err := new(net.Dialer).DialContext(ctx, "unixgram", os.Getenv("NOTIFY_SOCKET"))
	if err != nil {
		return err
	}
	_, err = conn.Write([]byte("READY=1"))
	return errors.Join(err, conn.Close())
}
