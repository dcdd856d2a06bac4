package oci

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/random"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/validate"

	"github.com/gpuwright/gpuwright/internal/base/imagename"
	"github.com/gpuwright/gpuwright/internal/cli/oci/ocitest"
)

const (
	loopback  = "127.0.0.1"
	layerSize = 200_000
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func driverAt(host string) imagename.Name {
	return imagename.Name{Registry: host, Path: "nvidia/driver", Tag: "1"}
}

// publish puts an index of two images, with two layers each, in a registry.
func publish(t *testing.T, at *ocitest.Registry) v1.Hash {
	t.Helper()
	index := must(random.Index(layerSize, 2, 2))
	if err := remote.WriteIndex(must(name.ParseReference(driverAt(at.Host).String())), index); err != nil {
		t.Fatal(err)
	}
	return must(index.Digest())
}

func pack(ctx context.Context, path string, from *ocitest.Registry) error {
	image, err := must(NewRegistries(nil)).Pull(ctx, driverAt(from.Host))
	if err == nil {
		_, err = Pack(ctx, path, []*Image{image}, nil)
	}
	return err
}

func open(ctx context.Context, content []byte) (*Archive, error) {
	archive, err := OpenArchive(ctx, bytes.NewReader(content), int64(len(content)))
	if err != nil {
		return nil, err
	}
	return archive, archive.Verify(ctx)
}

func wantError(t *testing.T, err error, want string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got the error %v, want %q", err, want)
	}
}

func TestDigestsAreKeptThroughAnArchive(t *testing.T) {
	outside, inside := ocitest.Public(t, loopback, nil), ocitest.Private(t, loopback)
	digest, path := publish(t, outside), filepath.Join(t.TempDir(), "a.tar")
	if err := pack(t.Context(), path, outside); err != nil {
		t.Fatal(err)
	}
	outside.Close()

	ocitest.Login(t, inside.Host, ocitest.Password)
	registries, image := must(NewRegistries(inside.CA)), must(open(t.Context(), must(os.ReadFile(path)))).Images[0]
	var told int64
	if err := registries.Push(t.Context(), image, image.Name.In(inside.Host+"/gpu"), func(_ *Image, done int64) { told = done }); err != nil {
		t.Fatal(err)
	}
	pushed := must(remote.Index(must(name.ParseReference(inside.Host+"/gpu/nvidia/driver:1")), registries.options(t.Context())...))
	if err := validate.Index(pushed); err != nil || must(pushed.Digest()) != digest || told != image.Size() {
		t.Errorf("the mirror has %s (%v), want %s; progress ended at %d of %d", must(pushed.Digest()), err, digest, told, image.Size())
	}
}

func TestEachFaultHasItsOwnMessage(t *testing.T) {
	outside, inside := ocitest.Public(t, loopback, nil), ocitest.Private(t, loopback)
	publish(t, outside)
	trusting, plain := must(NewRegistries(inside.CA)), must(NewRegistries(nil))
	image := must(plain.Pull(t.Context(), driverAt(outside.Host)))
	both := func(r *Registries, want string) {
		t.Helper()
		_, err := r.Pull(t.Context(), driverAt(inside.Host))
		wantError(t, err, want)
		wantError(t, r.Push(t.Context(), image, driverAt(inside.Host), nil), want)
	}
	ocitest.Login(t, "elsewhere.example.com", ocitest.Password)
	both(plain, "unknown authority")
	both(trusting, "wants a login")
	ocitest.Login(t, inside.Host, "wrong")
	both(trusting, "rejects your credentials")
	ocitest.Login(t, inside.Host, ocitest.Password)
	if _, err := trusting.Pull(t.Context(), driverAt(inside.Host)); !errors.Is(err, ErrMissing) || !errors.Is(trusting.Find(t.Context(), driverAt(inside.Host)), ErrMissing) {
		t.Errorf("an image that is missing gives %v", err)
	}
	inside.Close()
	wantError(t, trusting.Find(t.Context(), driverAt(inside.Host)), "cannot be reached")
}

func TestAWrongAddressIsNotTakenForAMissingImage(t *testing.T) {
	website := ocitest.Public(t, loopback, func(w http.ResponseWriter, r *http.Request, _ http.Handler) { http.NotFound(w, r) })
	registries := must(NewRegistries(nil))
	_, err := registries.Pull(t.Context(), driverAt(website.Host))
	wantError(t, err, "is not a registry")
	wantError(t, registries.Find(t.Context(), driverAt(website.Host)), "is not a registry")

	plain := ocitest.Public(t, loopback, nil)
	registries.transport.Proxy = nil
	registries.transport.DialContext = func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, plain.Host)
	}
	wantError(t, registries.Find(t.Context(), driverAt("registry.example.test:5000")), "it speaks plain HTTP")
}

func TestANameIsReachedThroughTheProxy(t *testing.T) {
	const host = "registry.example.test"
	outside, inside := ocitest.Public(t, loopback, nil), ocitest.Private(t, loopback, host)
	digest := publish(t, outside)
	proxy := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		far := must(new(net.Dialer).DialContext(r.Context(), "tcp", inside.Host))
		near, _, _ := http.NewResponseController(w).Hijack()
		_, _ = io.WriteString(near, "HTTP/1.1 200 OK\r\n\r\n")
		go func() { _, _ = io.Copy(far, near) }()
		_, _ = io.Copy(near, far)
		_ = near.Close()
	}))
	defer proxy.Close()
	image := must(must(NewRegistries(nil)).Pull(t.Context(), driverAt(outside.Host)))

	ocitest.Login(t, host, ocitest.Password)
	registries := must(NewRegistries(inside.CA))
	registries.transport.Proxy = http.ProxyURL(must(url.Parse(proxy.URL))) // Go reads the environment only once
	if err := registries.Push(t.Context(), image, driverAt(host), nil); err != nil {
		t.Fatal(err)
	}
	if got := must(registries.Pull(t.Context(), driverAt(host))).Root.Digest; got != digest {
		t.Errorf("got %s, want %s", got, digest)
	}
}

// rationed lets a response have so many bytes, and then breaks the connection.
type rationed struct {
	http.ResponseWriter
	left *atomic.Int64
}

func (r rationed) Write(p []byte) (int, error) {
	allowed := min(int64(len(p)), r.left.Load())
	r.left.Add(-allowed)
	n, err := r.ResponseWriter.Write(p[:allowed])
	if allowed < int64(len(p)) {
		_ = http.NewResponseController(r.ResponseWriter).Flush()
		panic(http.ErrAbortHandler)
	}
	return n, err
}

func isDownload(r *http.Request) bool {
	return r.Method == http.MethodGet && strings.Contains(r.URL.Path, "/blobs/")
}

func TestPackingGoesOnWhereItBrokeOff(t *testing.T) {
	const plenty = 1 << 30
	for name, test := range map[string]struct {
		ignoreRanges, spoil bool
		// most is how much the second run may fetch.
		most int64
	}{
		"in the middle of a layer":    {most: layerSize * 8 / 5},
		"from a registry of no range": {ignoreRanges: true, most: layerSize * 11 / 5},
		"over a damaged start":        {spoil: true, most: layerSize * 21 / 5},
	} {
		t.Run(name, func(t *testing.T) {
			var left atomic.Int64
			outside := ocitest.Public(t, loopback, func(w http.ResponseWriter, r *http.Request, registry http.Handler) {
				if test.ignoreRanges {
					r.Header.Del("Range")
				}
				if isDownload(r) {
					w = rationed{w, &left}
				}
				registry.ServeHTTP(w, r)
			})
			publish(t, outside)
			path := filepath.Join(t.TempDir(), "a.tar")
			left.Store(layerSize * 5 / 2)
			wantError(t, pack(t.Context(), path, outside), "goes on from")
			if _, err := os.Stat(path); err == nil {
				t.Fatal("an archive that is not whole has its name")
			}
			if partial := must(os.ReadFile(path + partialSuffix)); test.spoil {
				partial[layerSize/2]++
				partial[len(partial)-1]++
				must(0, os.WriteFile(path+partialSuffix, partial, 0o644))
			}

			left.Store(plenty)
			must(0, pack(t.Context(), path, outside))
			if fetched := plenty - left.Load(); fetched > test.most {
				t.Errorf("the second run fetched %d bytes, want at most %d", fetched, test.most)
			}
			must(0, pack(t.Context(), path+"2", outside))
			if !bytes.Equal(must(os.ReadFile(path)), must(os.ReadFile(path+"2"))) {
				t.Error("it differs from one that was packed at one go")
			}
		})
	}
}

func TestACopyOutlastsBrokenConnectionsAndSendsNothingTwice(t *testing.T) {
	outside := ocitest.Public(t, loopback, func(w http.ResponseWriter, r *http.Request, registry http.Handler) {
		if isDownload(r) {
			var left atomic.Int64
			left.Store(layerSize / 3)
			w = rationed{w, &left}
		}
		registry.ServeHTTP(w, r)
	})
	var uploads, allowed atomic.Int64
	inside := ocitest.Public(t, loopback, func(w http.ResponseWriter, r *http.Request, registry http.Handler) {
		if r.Method == http.MethodPost && uploads.Load() == allowed.Load() {
			w.WriteHeader(http.StatusForbidden)
			return
		} else if r.Method == http.MethodPost {
			uploads.Add(1)
		}
		registry.ServeHTTP(w, r)
	})
	digest, registries := publish(t, outside), must(NewRegistries(nil))
	image := must(registries.Pull(t.Context(), driverAt(outside.Host)))

	allowed.Store(3)
	wantError(t, registries.Push(t.Context(), image, driverAt(inside.Host), nil), "403")
	if err := registries.Find(t.Context(), driverAt(inside.Host)); !errors.Is(err, ErrMissing) {
		t.Errorf("half an image has its tag: %v", err)
	}
	allowed.Store(int64(len(image.blobs)))
	must(0, registries.Push(t.Context(), image, driverAt(inside.Host), nil))
	if got := must(registries.Pull(t.Context(), driverAt(inside.Host))).Root.Digest; got != digest {
		t.Errorf("got %s, want %s", got, digest)
	}
}

func TestALayerThatIsNotWhatItClaimsIsNotPacked(t *testing.T) {
	outside := ocitest.Public(t, loopback, func(w http.ResponseWriter, r *http.Request, registry http.Handler) {
		if isDownload(r) {
			_, _ = w.Write(make([]byte, 2*layerSize))
			return
		}
		registry.ServeHTTP(w, r)
	})
	publish(t, outside)
	wantError(t, pack(t.Context(), filepath.Join(t.TempDir(), "a.tar"), outside), "does not match its digest")
}
