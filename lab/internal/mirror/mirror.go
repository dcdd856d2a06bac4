// Package mirror is the lab's package mirror, from which driver images fetch kernel headers.
package mirror

import (
	"context"
	"crypto/sha256"
	"crypto/tls"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path"
	"path/filepath"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/gpuwright/gpuwright/lab/internal/network"
	"github.com/gpuwright/gpuwright/lab/internal/pki"
	"github.com/gpuwright/gpuwright/lab/internal/spec"
)

// Public stands for the distributions' own mirrors. The same is served over HTTPS, with a certificate from the
// cluster's authority, as a company's private mirror.
const Public = "http://" + network.OutsideIP + "/packages"

// Mode is how the public mirror answers one node.
type Mode string

// The modes.
const (
	On     Mode = "on"
	Off    Mode = "off"
	SignIn Mode = "sign-in"
)

// Mirror keeps each node's mode and requests in a directory, through which commands reach the server.
type Mirror struct{ Dir string }

// Status is what `lab mirror NODE status` prints.
type Status struct {
	Mode Mode `json:"mode"`
	// Requests counts those that came straight from the node or its pods.
	Requests int `json:"requests"`
}

func (m Mirror) file(slot network.Slot, kind string) string {
	return filepath.Join(m.Dir, fmt.Sprintf("mirror-%d.%s", slot, kind))
}

// Set changes a node's mode, and counts its requests from zero.
func (m Mirror) Set(slot network.Slot, mode Mode) error {
	if mode != On && mode != Off && mode != SignIn {
		return fmt.Errorf("unknown mirror command %q: use on, off, sign-in or status", mode)
	}
	if err := os.WriteFile(m.file(slot, "log"), nil, 0o644); err != nil {
		return err
	}
	return os.WriteFile(m.file(slot, "mode"), []byte(mode), 0o644)
}

// Status returns a node's.
func (m Mirror) Status(slot network.Slot) Status {
	mode, _ := os.ReadFile(m.file(slot, "mode"))
	requests, _ := os.ReadFile(m.file(slot, "log"))
	return Status{Mode(mode), strings.Count(string(requests), "\n")}
}

// Serve answers on the hub's outside address until ctx ends.
func (m Mirror) Serve(ctx context.Context, ca pki.Authority) error {
	pair, err := ca.Server(network.OutsideIP)
	if err != nil {
		return err
	}
	certificate, err := tls.X509KeyPair([]byte(pair.Cert), []byte(pair.Key))
	if err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	for port, config := range map[string]*tls.Config{"80": nil, "443": {Certificates: []tls.Certificate{certificate}}} {
		server := &http.Server{Addr: net.JoinHostPort(network.OutsideIP, port), Handler: m, TLSConfig: config, ReadHeaderTimeout: time.Minute}
		context.AfterFunc(ctx, func() { _ = server.Close() })
		group.Go(func() error {
			if config != nil {
				return server.ListenAndServeTLS("", "")
			}
			return server.ListenAndServe()
		})
	}
	return group.Wait()
}

// ServeHTTP implements http.Handler.
func (m Mirror) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	client, _ := netip.ParseAddrPort(r.RemoteAddr)
	slot := network.SlotOf(client.Addr())
	if log, err := os.OpenFile(m.file(slot, "log"), os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o644); err == nil {
		_, _ = fmt.Fprintf(log, "%q\n", r.URL.Path)
		_ = log.Close()
	}
	content, found := repository()[path.Base(r.URL.Path)]
	switch mode := m.Status(slot).Mode; {
	case r.TLS == nil && mode == Off:
		http.Error(w, "Service Unavailable", http.StatusServiceUnavailable)
	case r.TLS == nil && mode == SignIn:
		_, _ = fmt.Fprintln(w, "<html><body>Please sign in to use this network.</body></html>")
	case found:
		_, _ = w.Write([]byte(content))
	default:
		http.NotFound(w, r)
	}
}

// repository is a flat one for apt, and the least that looks like one for dnf. It has the headers of the stock kernels.
func repository() map[string]string {
	files := map[string]string{"repomd.xml": "<repomd/>\n"}
	for _, kernel := range spec.StockKernels() {
		name, content := "linux-headers-"+kernel, "Headers of "+kernel+"\n"
		files[name+".deb"], files["kernel-devel-"+kernel+".rpm"] = content, content
		files["Packages"] += fmt.Sprintf("Package: %s\nVersion: 1\nArchitecture: amd64\nFilename: %[1]s.deb\nSize: %d\nSHA256: %x\n\n", name, len(content), sha256.Sum256([]byte(content)))
	}
	files["Release"] = fmt.Sprintf("Date: Thu, 01 Jan 2026 00:00:00 UTC\nSHA256:\n %x %d Packages\n", sha256.Sum256([]byte(files["Packages"])), len(files["Packages"]))
	return files
}
