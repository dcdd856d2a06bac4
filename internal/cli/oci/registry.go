package oci

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/partial"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/types"

	"github.com/gpuwright/gpuwright/internal/base/imagename"
)

const (
	connectTimeout = 10 * time.Second
	answerTimeout  = time.Minute
)

// Registries talks to registries with Docker's credentials, through the environment's proxy.
type Registries struct {
	transport *http.Transport
	keychain  authn.Keychain
}

// NewRegistries trusts this machine's certificate authorities and those in the PEM text, which may be empty.
func NewRegistries(authorities []byte) (*Registries, error) {
	r := &Registries{keychain: authn.DefaultKeychain, transport: &http.Transport{
		Proxy:                 http.ProxyFromEnvironment,
		DialContext:           (&net.Dialer{Timeout: connectTimeout}).DialContext,
		TLSHandshakeTimeout:   connectTimeout,
		ResponseHeaderTimeout: answerTimeout,
		DisableCompression:    true,
	}}
	if authorities == nil {
		return r, nil
	}
	trusted, err := x509.SystemCertPool()
	if err != nil {
		trusted = x509.NewCertPool()
	}
	if !trusted.AppendCertsFromPEM(authorities) {
		return nil, errors.New("it holds no certificate in PEM form, which starts with -----BEGIN CERTIFICATE-----")
	}
	r.transport.TLSClientConfig = &tls.Config{RootCAs: trusted}
	return r, nil
}

func (r *Registries) options(ctx context.Context) []remote.Option {
	return []remote.Option{remote.WithContext(ctx), remote.WithAuthFromKeychain(r.keychain), remote.WithTransport(r.transport)}
}

// Pull reads an image's manifests, of all its platforms. Its layers are fetched when they are read.
func (r *Registries) Pull(ctx context.Context, image imagename.Name) (*Image, error) {
	pulled, err := r.pull(ctx, image)
	if err != nil {
		return nil, fmt.Errorf("cannot pull %s: %w", image, r.explain(ctx, err, image, pulling))
	}
	return pulled, nil
}

func (r *Registries) pull(ctx context.Context, image imagename.Name) (*Image, error) {
	reference, err := name.ParseReference(image.String())
	if err != nil {
		return nil, err
	}
	source, err := r.connect(ctx, image, reference.Context())
	if err != nil {
		return nil, err
	}
	root, err := source.puller.Get(ctx, reference)
	if err != nil {
		return nil, err
	}
	return Load(ctx, image, root.Descriptor, source)
}

// Find returns nil if a registry has an image, ErrMissing if it says that it has not, and else why it cannot be asked.
func (r *Registries) Find(ctx context.Context, image imagename.Name) error {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	reference, err := name.ParseReference(image.String())
	if err == nil {
		_, err = remote.Head(reference, r.options(ctx)...)
	}
	return r.explain(ctx, err, image, pulling)
}

// KnownVersion returns the release that an image in a registry says it is of, or nothing if that cannot be learned from here.
func (r *Registries) KnownVersion(ctx context.Context, image imagename.Name) string {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	pulled, err := r.pull(ctx, image)
	if err != nil {
		return ""
	}
	variants, _ := pulled.Variants(ctx)
	if len(variants) == 0 {
		return ""
	}
	return variants[0].Config.Config.Labels[LabelVersion]
}

// Push copies an image to a name. It skips the layers that are there, and sets the tag last.
func (r *Registries) Push(ctx context.Context, image *Image, to imagename.Name, progress Progress) error {
	if err := r.push(ctx, image, to, progress); err != nil {
		return fmt.Errorf("cannot push to %s: %w", to.Repository(), r.explain(ctx, err, to, pushing))
	}
	return nil
}

func (r *Registries) push(ctx context.Context, image *Image, to imagename.Name, progress Progress) error {
	// Registries clear away what has no tag.
	tag, err := name.NewTag(to.Repository() + ":" + cmp.Or(to.Tag, strings.Replace(to.Digest, "sha256:", "digest-", 1)))
	if err != nil {
		return err
	}
	pusher, err := remote.NewPusher(r.options(ctx)...)
	if err != nil {
		return err
	}
	var done int64
	for _, blob := range image.blobs {
		before := done
		sent := &upload{ctx: ctx, image: image, blob: blob, report: func(count int64) { progress.report(image, before+count) }}
		layer, err := partial.CompressedToLayer(sent)
		if err == nil {
			err = pusher.Upload(ctx, tag.Context(), layer)
		}
		if sent.end(); err != nil {
			return err
		}
		done += blob.Size
		progress.report(image, done)
	}
	for _, known := range image.manifests {
		var reference name.Reference = tag.Context().Digest(known.descriptor.Digest.String())
		if known.descriptor.Digest == image.Root.Digest {
			reference = tag
		}
		if err := pusher.Put(ctx, reference, known); err != nil {
			return err
		}
	}
	return nil
}

// upload is a blob as the pusher wants it. HTTP reads it in goroutines of its own, which can outlast a failed attempt.
type upload struct {
	ctx   context.Context
	image *Image
	blob  v1.Descriptor

	mu     sync.Mutex
	report func(int64)
}

func (u *upload) Digest() (v1.Hash, error)            { return u.blob.Digest, nil }
func (u *upload) Size() (int64, error)                { return u.blob.Size, nil }
func (u *upload) MediaType() (types.MediaType, error) { return u.blob.MediaType, nil }

func (u *upload) Compressed() (io.ReadCloser, error) {
	content, err := u.image.Open(u.ctx, u.blob)
	if err != nil {
		return nil, err
	}
	return readCloser{io.TeeReader(content, &counter{report: func(count int64) {
		u.mu.Lock()
		defer u.mu.Unlock()
		u.report(count)
	}}), content}, nil
}

func (u *upload) end() {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.report = func(int64) {}
}
