// Package ocitest runs registries for tests.
package ocitest

import (
	"crypto/tls"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"testing"

	"github.com/google/go-containerregistry/pkg/registry"
	"k8s.io/client-go/util/cert"
)

// User and Password are what a private registry takes.
const (
	User     = "admin"
	Password = "correct-horse"
)

// Registry serves until the test ends.
type Registry struct {
	*httptest.Server
	Host string
	// CA is a private one's, in PEM form.
	CA []byte
}

// Middleware stands before a registry.
type Middleware func(w http.ResponseWriter, r *http.Request, registry http.Handler)

func listen(t testing.TB, ip string, before Middleware) *Registry {
	t.Helper()
	quiet := log.New(io.Discard, "", 0)
	inner := registry.New(registry.Logger(quiet), registry.WithBlobHandler(registry.NewDiskBlobHandler(t.TempDir())))
	handler := inner
	if before != nil {
		handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { before(w, r, inner) })
	}
	listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", ip+":0")
	if err != nil {
		t.Fatal(err)
	}
	server := &httptest.Server{Listener: listener, Config: &http.Server{Handler: handler, ErrorLog: quiet}}
	t.Cleanup(server.Close)
	return &Registry{Server: server, Host: listener.Addr().String()}
}

// Public starts one with plain HTTP and no login. The middleware may be nil.
func Public(t testing.TB, ip string, before Middleware) *Registry {
	t.Helper()
	r := listen(t, ip, before)
	r.Start()
	return r
}

// Private starts one with a password, and a certificate from an authority of its own that is also good for these names.
func Private(t testing.TB, ip string, names ...string) *Registry {
	t.Helper()
	r := listen(t, ip, func(w http.ResponseWriter, r *http.Request, registry http.Handler) {
		if user, password, _ := r.BasicAuth(); user == User && password == Password {
			registry.ServeHTTP(w, r)
			return
		}
		w.Header().Set("WWW-Authenticate", `Basic realm="test"`)
		http.Error(w, `{"errors": [{"code": "UNAUTHORIZED", "message": "authentication required"}]}`, http.StatusUnauthorized)
	})
	chain, key, err := cert.GenerateSelfSignedCertKey(ip, nil, names)
	if err != nil {
		t.Fatal(err)
	}
	pair, err := tls.X509KeyPair(chain, key)
	if err != nil {
		t.Fatal(err)
	}
	_, r.CA = pem.Decode(chain)
	r.TLS = &tls.Config{Certificates: []tls.Certificate{pair}}
	r.StartTLS()
	return r
}

// Login does what `docker login` does, until the test ends, and returns the file.
func Login(t testing.TB, host, password string) string {
	t.Helper()
	file := filepath.Join(t.TempDir(), "config.json")
	content := fmt.Appendf(nil, `{"auths": {%q: {"auth": %q}, "other.example.com": {"auth": "b3RoZXI6c2VjcmV0"}}}`,
		host, base64.StdEncoding.EncodeToString([]byte(User+":"+password)))
	if err := os.WriteFile(file, content, 0o600); err != nil {
		t.Fatal(err)
	}
	t.Setenv("DOCKER_CONFIG", filepath.Dir(file))
	return file
}
