package oci

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"time"

	"github.com/google/go-containerregistry/pkg/authn"
	"github.com/google/go-containerregistry/pkg/name"
	v1 "github.com/google/go-containerregistry/pkg/v1"
	"github.com/google/go-containerregistry/pkg/v1/remote"
	"github.com/google/go-containerregistry/pkg/v1/remote/transport"

	"github.com/gpuwright/gpuwright/internal/base/imagename"
)

// fruitlessAttempts is how often in a row a download may break off with no byte gained.
const fruitlessAttempts = 3

var errStalled = fmt.Errorf("nothing came for %.0f seconds", answerTimeout.Seconds())

// repository is a source. It fetches blobs itself, since the library cannot go on from an offset.
type repository struct {
	registries *Registries
	image      imagename.Name
	name       name.Repository
	puller     *remote.Puller
	client     *http.Client
}

func (r *Registries) connect(ctx context.Context, image imagename.Name, at name.Repository) (*repository, error) {
	login, err := authn.Resolve(ctx, r.keychain, at)
	if err != nil {
		return nil, err
	}
	authorized, err := transport.NewWithContext(ctx, at.Registry, login, transport.NewRetry(r.transport), []string{at.Scope(transport.PullScope)})
	if err != nil {
		return nil, err
	}
	puller, err := remote.NewPuller(remote.WithTransport(authorized))
	return &repository{r, image, at, puller, &http.Client{Transport: authorized}}, err
}

func (r *repository) Open(ctx context.Context, content v1.Descriptor, offset int64) (io.ReadCloser, error) {
	if !content.MediaType.IsImage() && !content.MediaType.IsIndex() {
		return &download{ctx: ctx, from: r, blob: content, offset: offset}, nil
	}
	found, err := r.puller.Get(ctx, r.name.Digest(content.Digest.String()))
	if err != nil {
		return nil, err
	}
	return io.NopCloser(io.NewSectionReader(bytes.NewReader(found.Manifest), offset, content.Size-offset)), nil
}

// download reads a blob, and asks for the rest when a connection breaks or stalls.
type download struct {
	ctx    context.Context
	from   *repository
	blob   v1.Descriptor
	offset int64

	body     io.ReadCloser
	watchdog *time.Timer
	cancel   context.CancelCauseFunc
}

func (d *download) Read(p []byte) (n int, err error) {
	for range fruitlessAttempts {
		if d.offset >= d.blob.Size {
			return 0, io.EOF
		}
		if d.body == nil {
			if err = d.request(); err != nil {
				_ = d.Close()
				break
			}
		}
		d.watchdog.Reset(answerTimeout)
		n, err = d.body.Read(p)
		d.watchdog.Stop()
		if d.offset += int64(n); err != nil {
			_ = d.Close()
		}
		if n > 0 || err == nil {
			return n, nil
		}
	}
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		err = errors.New("the download keeps breaking off")
	}
	return 0, &failure{message: fmt.Sprintf("reading %s from %s: %v", d.blob.Digest, d.from.image.Registry, d.from.registries.explain(d.ctx, err, d.from.image, pulling))}
}

func (d *download) request() error {
	ctx, cancel := context.WithCancelCause(d.ctx)
	d.cancel, d.watchdog = cancel, time.AfterFunc(answerTimeout, func() { cancel(errStalled) })
	at := d.from.name
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, fmt.Sprintf("%s://%s/v2/%s/blobs/%s", at.Scheme(), at.RegistryStr(), at.RepositoryStr(), d.blob.Digest), nil)
	if err != nil {
		return err
	}
	if d.offset > 0 {
		request.Header.Set("Range", fmt.Sprintf("bytes=%d-%d", d.offset, d.blob.Size-1))
	}
	response, err := d.from.client.Do(request) //nolint:bodyclose // Close does
	if err != nil {
		return err
	}
	d.body = response.Body
	if err := transport.CheckError(response, http.StatusOK, http.StatusPartialContent); err != nil || response.StatusCode == http.StatusPartialContent {
		return err
	}
	// The registry knows no ranges.
	_, err = io.CopyN(&counter{report: func(int64) { d.watchdog.Reset(answerTimeout) }}, d.body, d.offset)
	return err
}

func (d *download) Close() error {
	if d.body != nil {
		_ = d.body.Close()
	}
	if d.cancel != nil {
		d.watchdog.Stop()
		d.cancel(nil)
	}
	d.body = nil
	return nil
}
